# %% [markdown]
# # Many treatments: an experiment and logs
#
# Thirty settings affect an outcome. A small experiment set them at random. The logs are larger, but there a hidden
# cause moved the settings and the outcome together. How should the two be combined?
#
# The data are simulated from the model of Kladny, von Kügelgen, Schölkopf and Muehlebach (2023), so the truth is known.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import causalstats as cs

sim = cs.simulate.confounded(treatments=30, rows=(300, 600), confounding=5, loaded=5, seed=1)
results = cs.MatrixWeighted(sim.interventional, sim.observational).fit()
print("Conflict test:", results.conflict_test)
print(results.bias_kinds.round(2).to_string())
for name, fit in {"experiment": results.interventional, "logs": results.observational, "combined": results}.items():
    print(f"Summed squared error, {name}: {sim.error(fit.params):.2f}")

# %% [markdown]
# The hidden cause moves only the first five settings. It leaves a trace in the logs, where they are correlated, and
# that trace gives the direction of the bias. The weight relies on the experiment in that one direction, and on the logs
# in all others.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
results.plot_weight_matrix(ax=left)
right.plot(sim.delta, results.observational.params - results.interventional.params, "x", label="raw difference")
right.plot(sim.delta, results.delta, "o", markersize=4, label="adaptive estimate")
right.axline((0, 0), slope=1, color="0.6", linewidth=0.8)
right.set(xlabel="True bias", ylabel="Estimated bias")
right.legend(frameon=False)

# %% [markdown]
# ## The paper's table
#
# The mean summed squared error of each weight. The oracle is told the bias. These means are over few repeats, and each
# repeat draws its own loadings; the manual's benchmarks have 1,000 repeats.


# %%
def errors(methods, repeats, **setting):
    found = []
    for seed in range(repeats):
        sim = cs.simulate.confounded(seed=seed, **setting)
        model = cs.MatrixWeighted(sim.interventional, sim.observational)
        fits = {name: model.fit(name, delta=sim.delta if name == "oracle" else None) for name in methods}
        found.append({name: sim.error(fit.params) for name, fit in fits.items()})
    return pd.DataFrame(found).mean()


methods = ["interventional", "pooled", "rosenman", "plugin", "ridge", "lasso", "adaptive", "oracle"]
table = {
    f"{shape}, gamma = {gamma}": errors(methods, 6, loaded=loaded, confounding=gamma)
    for shape, loaded in (("spread", None), ("sparse", 5))
    for gamma in (1, 5)
}
print(pd.DataFrame(table).round(3).to_string())

# %% [markdown]
# Among the paper's weights, the winner changes with the setting. The adaptive weight is close to the oracle in all
# four.
#
# ## More rows
#
# On the left, both samples grow. On the right, only the logs do.

# %%
methods = ["interventional", "pooled", "ridge", "adaptive", "oracle"]
curves = {
    "Experimental rows, with twice as many logged": {size: (size, 2 * size) for size in (75, 300, 1200)},
    "Logged rows for each of 300 experimental rows": {ratio: (300, 300 * ratio) for ratio in (1, 4, 16)},
}
figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained", sharey=True)
for ax, (label, sizes) in zip(axes, curves.items(), strict=True):
    curve = pd.DataFrame({key: errors(methods, 5, rows=rows, confounding=5) for key, rows in sizes.items()}).T
    ax.loglog(curve, "o-", label=methods)
    ax.set_xticks(curve.index, curve.index)
    ax.set_xticks([], minor=True)
    ax.set_xlabel(label)
axes[0].set_ylabel("Summed squared error")
axes[1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))

# %% [markdown]
# Pooling never loses its bias, however many rows there are. The adaptive weight keeps gaining from both sources.
#
# ## Intervals
#
# An interval that holds for every coefficient under any bias is the experiment's own. One that holds on average over
# the thirty can be shorter, and one that trusts the priors shorter still.

# %%
kinds = {
    "valid": results.conf_int(),
    "average": results.conf_int(interval="average"),
    "borrowed": results.conf_int(interval="borrowed"),
}
for name, limits in kinds.items():
    covered = sim.params.between(limits[0], limits[1]).sum()
    print(f"{name:>10}: mean width {(limits[1] - limits[0]).mean():.2f}, {covered} of 30 covered")

# %% [markdown]
# ## Conclusion
#
# To predict the effect of changing many settings, use the adaptive estimate: here its error is a small part of the
# experiment's. To make a claim about one setting, quote the default interval.
#
# ## What this cannot tell
#
# - The large gain needs a hidden cause that shows in the settings' correlations, or a bias in few coefficients. Under
#   a large bias with no pattern, the estimate falls back to the experiment's.
# - A lower summed error does not promise a lower error for each coefficient.
# - Everything rests on the experiment. If its settings were not randomised, or the effects differ between the two
#   populations, the fit estimates whatever the experiment does.
