# %% [markdown]
# # Robust prediction with networks
#
# A model is trained at two sites and will be used at a third. One of its inputs, `z1`, is an *effect* of the outcome,
# recorded differently at each site. Can we find a predictor that survives the move, without any data from the third
# site? The data are simulated, so that the answer can be checked at the end.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import causalstats as cs

task = cs.simulate.curved_effects(irrelevant=1, rows=2500, seed=0)
data = task.exog.assign(y=task.endog, site=task.env)
formula = "y ~ x1 + x2 + x3 + z1 + noise1"
network = cs.MLP(hidden=(16, 16))

# %% [markdown]
# ## Ordinary training looks fine
#
# ERM minimises the pooled risk. It predicts its held-out rows well, with help from `z1`. The sign of trouble is the
# invariance test: its errors follow different patterns at the two sites.

# %%
erm = cs.ERM.from_formula(formula, data, env="site", predictor=network).fit(seed=0)
print(erm.performance.round(3))
print(erm.invariance_test)

# %% [markdown]
# ## CoCo gives up some accuracy at home
#
# CoCo asks of each input whether the sites treat it as a cause of the outcome or as an effect. The summary gives the
# evidence against `z1`. The network is then trained without it. Any scikit-learn regressor can take its place.

# %%
coco = cs.CoCo.from_formula(formula, data, env="site", predictor=network).fit(seed=0)
print(coco.summary())

# %%
_, axes = plt.subplots(1, 3, figsize=(12, 3.2), layout="constrained")
erm.plot_importance(ax=axes[0]).set_title("ERM")
coco.plot_importance(ax=axes[1]).set_title("CoCo")
coco.plot_history(ax=axes[2]).set_title("Training of CoCo's network")
plt.show()

# %% [markdown]
# ## The third site
#
# There the relation of `z1` to the outcome is reversed. Neither fit has seen these rows. The noise alone gives a mean
# squared error of 0.25.

# %%
fits = {"ERM": erm, "CoCo": coco}
errors = {
    name: {
        "training sites, held out": 2 * fit.performance["held_out_risk"].mean(),
        "third site": np.mean((fit.predict(task.test_exog) - task.test_endog) ** 2),
    }
    for name, fit in fits.items()
}
print(pd.DataFrame(errors).round(2))

# %% [markdown]
# ## Where each predictor errs
#
# With one cause `x1` and one effect `z`, the error can be drawn. The truth is linear, so the network is more flexible
# than it need be. ERM is right only near the training rows (dots), whichever predictor it has. CoCo ignores `z`; its
# network still drifts where `x1` leaves the range of the data.

# %%
plane = cs.simulate.two_dimensional(rows=500, seed=0)
x1, z = np.meshgrid(np.linspace(-2, 4, 60), np.linspace(-6, 10, 60))
grid = pd.DataFrame({"x1": x1.ravel(), "z": z.ravel()})
figure, axes = plt.subplots(2, 2, figsize=(8, 6), sharex=True, sharey=True, layout="constrained")
for row, (kind, predictor) in zip(axes, {"linear": None, "network": network}.items(), strict=True):
    for ax, estimator in zip(row, [cs.ERM, cs.CoCo], strict=True):
        fit = estimator(plane.endog, plane.exog, plane.env, predictor=predictor).fit(seed=0)
        error = np.abs(fit.predict(grid).to_numpy().reshape(x1.shape) - 2 * x1)
        mesh = ax.pcolormesh(x1, z, error, vmin=0, vmax=4, cmap="Reds")
        ax.plot(plane.exog["x1"][::4], plane.exog["z"][::4], "k.", markersize=2)
        ax.set(title=f"{estimator.__name__}, {kind}", xlabel="x1", ylabel="z")
        ax.label_outer()
figure.colorbar(mesh, ax=axes, label="Distance from the causal mean", extend="max")
plt.show()

# %% [markdown]
# ## Images: Colored MNIST
#
# In an image no column is a cause by itself, so nothing can be left out. The fit trains the network by ERM and then
# penalises its last layer, where the IRM term of the penalty does the work. These are the options that the benchmark
# uses on MNIST. Dropout matters: a network that memorises its training rows looks invariant on them without being so.

# %%
predictor = cs.MLP(hidden=(64, 64), activation="relu")
options = {"dropout": 0.4, "holdout": 0.1}

# %% [markdown]
# To run in seconds with no download, this page draws digits like those of a calculator and takes few steps. For the
# real task, load `images, digits` from MNIST's 60,000 training images and remove `steps`.

# %%
rng = np.random.default_rng(0)
across = [np.s_[top : top + 2, 4:12] for top in (0, 6, 14)]
down = [np.s_[top : top + 8, left : left + 2] for top in (0, 8) for left in (4, 10)]
lit = ["023456", "46", "01245", "01246", "1346", "01236", "012356", "046", "0123456", "012346"]
shapes = np.zeros((10, 16, 16))
for digit, segments in enumerate(lit):
    for segment in segments:
        shapes[digit][(across + down)[int(segment)]] = 1
digits = rng.integers(10, size=18_000)
images = shapes[digits] * rng.uniform(0.5, 1, (len(digits), 16, 16))

colored = cs.simulate.colored_mnist(images, digits, seed=0)
rows = colored.endog, colored.exog, colored.env
fits = {
    "ERM": cs.ERM(*rows, family="binomial", predictor=predictor).fit(steps=500, **options),
    "CoCo": cs.CoCo(*rows, family="binomial", predictor=predictor).fit(steps=500, search=False, **options),
}
for name, fit in fits.items():
    print(f"{name}: {np.mean((fit.predict(colored.test_exog) > 0.5) == colored.test_endog):.0%} with colours reversed")
print(fits["CoCo"].candidates[["penalty", "risk", "pvalue", "chosen"]].round(3))
print(fits["CoCo"].reason)

# %% [markdown]
# A quarter of the labels are flipped, so 75% is the most that shape alone can give.
#
# ## Conclusion, and what it does not show
#
# The network on `x1`, `x2` and `x3` is the one to take to a new site. Its held-out risk is higher than ERM's, and
# unlike ERM's it is a fair forecast of the risk elsewhere.
#
# - An input that misleads in the same way at *all* training sites cannot be detected. Had both sites recorded `z1`
#   alike, CoCo would have kept it.
# - The mechanism that produces the outcome must be the same at the new site. No training data can confirm that.
# - Importance says what the predictor uses. It is not a causal effect, and has no standard error.
# - A network is not to be trusted beyond the range of the causes that it was trained on.
