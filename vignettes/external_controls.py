# %% [markdown]
# # A trial with external controls
#
# Did job training raise earnings, and can 15,992 survey respondents sharpen the answer of a trial of 445 men?
#
# The trial is the National Supported Work experiment (LaLonde 1986; Dehejia and Wahba 1999). The external controls come
# from the Current Population Survey (CPS), and none of them was trained. The outcome is earnings in 1978, in dollars.
#
# ## Plan
#
# Suppose that the trial is still to be run, and that training should raise earnings by \$1,800 against a standard
# deviation of \$6,500. How many men does it take, and what would the survey add? That depends on the survey's bias,
# which nobody knows in advance.

# %%
import matplotlib.pyplot as plt
import pandas as pd
from causaldata import cps_mixtape, nsw_mixtape

import causalstats as cs

design = {"effect": 1800, "sd": 6500, "treated": 0.4, "controls_only": True}
rows = cs.MatrixWeighted.plan(None, 16_000, power=0.8, bias=0, **design)["rows"].item()
print(f"The default test needs {rows} men for a power of 80%.")

plan = cs.MatrixWeighted.plan(rows, 16_000, bias=range(-3000, 3001, 250), **design)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
axes[0].plot(plan["experiment_rmse"], color="black")
axes[0].plot(plan["rmse"], color="C0")
for ax, name in zip(axes[1:], ("one_sided_error", "power"), strict=True):
    ax.plot(plan[name], color="black", label="trial alone, the default test")
    ax.plot(plan[f"borrowed_{name}"], color="C0", label="with borrowing")
for ax, label in zip(axes, ("Root mean squared error", "False claims of a benefit", "Power"), strict=True):
    ax.set(xlabel="Bias of the survey, dollars", ylabel=label)
figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)

# %% [markdown]
# Borrowing gains if the bias is small, and loses little if it is large. In between, its test makes up to twice the
# false claims that it should. So the trial is sized, and its claim tested, without the survey.
#
# ## Look at the sources

# %%
trial, survey = nsw_mixtape.load_pandas().data, cps_mixtape.load_pandas().data
treated, controls = trial[trial["treat"] == 1], trial[trial["treat"] == 0]
groups = {"treated": treated, "trial controls": controls, "survey": survey}
columns = ["age", "educ", "black", "marr", "re75", "re78"]
print(pd.DataFrame({name: group[columns].astype(float).mean() for name, group in groups.items()}).round(2))

# %% [markdown]
# The respondents are older, better educated and far better paid. Set against them, the trained men earn \$8,498 *less*;
# set against the trial's own controls, \$1,794 more.
#
# ## Combine the two
#
# The survey has a `treat` column of zeros, so it estimates only the earnings of the untreated.

# %%
formula = "re78 ~ treat + age + educ + black + hisp + marr + nodegree + re74 + re75"
model = cs.MatrixWeighted.from_formula(formula, interventional=trial, observational=survey, treatment="treat")
results = model.fit()
print(results.summary())

# %% [markdown]
# The first table is the trial's own answer, which no external sample can change. The second is what borrowing adds.
# The sources conflict, even after adjustment, so the effect borrows little. The respondents differ on most covariates:

# %%
results.plot_balance()

# %% [markdown]
# Pooling the rows, as if they came from one study, nearly halves the effect:

# %%
fits = {
    "trial alone": results.interventional,
    "with borrowing": results.borrowed,
    "pooled": model.fit("pooled").borrowed,
}
cs.compare(fits).plot("treat").set_xlabel("Effect on earnings in 1978, dollars")

# %% [markdown]
# ## How much bias could we allow?
#
# Suppose that the survey's regression predicts what the trained men would have earned without training, to within some
# number of dollars. Each such bound gives an estimate and an interval.

# %%
curve = results.sensitivity("treat")
print(curve)
curve.plot()

# %% [markdown]
# Someone who trusts the survey fully gets a shorter interval, and finds no significant effect. That finding needs the
# bias to be below a few hundred dollars, which the trial's own controls make doubtful. Under any looser bound the
# trial's conclusion stands.
#
# ## External controls that deserve trust
#
# For contrast, move a random 200 of the trial's 260 controls to the external sample. They cannot be biased, but the fit
# is not told so.

# %%
external = controls.sample(200, random_state=0)
small = cs.MatrixWeighted.from_formula(formula, trial.drop(external.index), external, treatment="treat").fit()
print(small.sources.round(2))
fits = {"60 controls": small.interventional, "60 and 200 external": small.borrowed, "all 260": results.interventional}
cs.compare(fits).plot("treat").set_xlabel("Effect on earnings in 1978, dollars")

# %% [markdown]
# Now the fit borrows, and moves about half of the way to the answer that all 260 controls give.
#
# ## Report
#
# Earnings are skewed, so we check the interval by the bootstrap. The report is one HTML file, with the estimand, the
# counts by arm and source, the balance, the sensitivity curve and the bootstrap's own diagnostics.

# %%
boot = results.bootstrap(1000, seed=0)
print(pd.DataFrame({"formula": results.conf_int().loc["treat"], "bootstrap": boot.conf_int().loc["treat"]}).T.round())
boot.report("training.html", title="Job training and earnings")

# %% [markdown]
# ## Conclusion
#
# Training raised earnings by about \$1,700, with a 95% interval from a few hundred dollars to about \$3,000. The survey
# adds little to that, and the fit says so.
#
# ## What this cannot tell
#
# - The effect is for men like those in the trial. No survey respondent was trained, so it says nothing about them.
# - Only `treat` was randomised. The other coefficients describe the trial's population, and are not causal effects.
# - The conflict test cannot say why the sources differ: a hidden cause, a curve that is not linear, or another way of
#   measuring earnings.
# - External controls are not free. A bias of one or two standard errors is too small to detect. It makes the
#   combined estimate worse, and its interval err too often; the default interval is not affected.
