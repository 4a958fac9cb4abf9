# %% [markdown]
# # When the data cannot answer
#
# How do I know whether my environments identify the causes?
#
# We use simulated data, so that each answer can be checked, and go from the best case to the worst.
#
# ## One solution, and why IRM misses it
#
# In the example of Yin, Wang and Blei (2024), $y = 3 x_1 + 2 x_2 + \text{noise}$, and $x_3$ is an effect of $y$.

# %%
import matplotlib.pyplot as plt
import numpy as np

import causalstats as cs

sim = cs.simulate.three_variables(seed=0)
fits = {own.__name__: own(sim.endog, sim.exog, sim.env, exogenous="x1").fit() for own in (cs.CoCo, cs.IRM, cs.ERM)}
print(cs.compare(fits))
print(fits["CoCo"].identification)

# %% [markdown]
# In each environment IRM asks for one equation, $\langle \nabla R(a), a \rangle = 0$, which defines an ellipsoid.
# CoCo asks for each term of that sum to vanish, which leaves eight points: the regressions on the subsets of columns.
# Two ellipsoids meet in a whole curve. The two sets of points share only the truth and 0, and knowing that $x_1$ is
# exogenous rules out 0.

# %%
figure, ax = plt.subplots(
    subplot_kw={"projection": "3d", "computed_zorder": False}, figsize=(7, 6), layout="constrained"
)
turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, 25), np.linspace(0, np.pi, 13))
sphere = np.stack([np.cos(turn) * np.sin(tilt), np.sin(turn) * np.sin(tilt), np.cos(tilt)], axis=-1)
for env, rows in sim.data.groupby("env"):
    x, y = rows[["x1", "x2", "x3"]].to_numpy(), rows["y"].to_numpy()
    gram, cross = x.T @ x, x.T @ y
    centre = np.linalg.solve(gram, cross) / 2
    ellipsoid = centre + np.sqrt(centre @ gram @ centre) * sphere @ np.linalg.inv(np.linalg.cholesky(gram))
    ax.plot_wireframe(*ellipsoid.T, color=f"C{env}", linewidth=0.4, alpha=0.6, label=f"IRM, environment {env}")
    roots = np.array([np.linalg.lstsq(x * mask, y)[0] for mask in np.ndindex(2, 2, 2)])
    ax.scatter(*roots.T, color=f"C{env}", s=35, depthshade=False, label=f"CoCo, environment {env}")
ax.scatter(*sim.truth, marker="*", s=220, color="black", label="truth")
ax.set(xlabel="$a_1$", ylabel="$a_2$", zlabel="$a_3$")
ax.legend(frameon=False, fontsize="small", loc="upper left")

# %% [markdown]
# Above, IRM took the point of the curve with the least risk, which is not the truth.
#
# ## Rival invariant sets
#
# In this model the environments change the effect of $y$ on $z$, but never move the causes. Every subset of the causes
# then has an invariant regression too.

# %%
sim = cs.simulate.five_cases(3, seed=1)
rivals = cs.CoCo(sim.endog, sim.exog, sim.env, exogenous="x1").fit()
print(rivals.invariant_sets.round(3))
print(rivals.coefficient_ranges.set_axis(["least", "greatest"], axis=1).assign(truth=sim.truth).round(2))
rivals.plot_sets()

# %% [markdown]
# CoCo keeps all that is not refuted, which is right here. But the data prove only that $z$ is not a cause. Were
# $x_3$ an effect of $y$ that no environment disturbs, they would look the same, and the effect of $x_1$ could be
# anywhere in its range.
#
# ## Environments that are too alike
#
# With two copies of one environment, the effect $z$ is invariant like everything else. The fit keeps it, and warns.

# %%
sim = cs.simulate.five_cases(5, seed=0, scales=(1, 1))
alike = cs.CoCo(sim.endog, sim.exog, sim.env, exogenous="x1").fit()
print(alike.causes, alike.confirmed_causes)

# %% [markdown]
# ## Too few rows
#
# With 45 rows in each environment, the evidence against $z$ does not suffice. It stays in the regression, in doubt, and
# the intervals span the fits with and without it.

# %%
sim = cs.simulate.five_cases(5, rows=45, seed=0)
unsure = cs.CoCo(sim.endog, sim.exog, sim.env, exogenous="x1").fit()
print(unsure.selection["status"], unsure.conf_int().assign(truth=sim.truth).round(2), sep="\n")

# %% [markdown]
# ## No invariant set
#
# Now let the environment act on the outcome's level, and on the effect of $x_1$. No set is invariant any more, but the
# default fit needs none. It gives the mean effect and its spread, with an interval as wide as six environments warrant.

# %%
data = cs.simulate.five_cases(1, rows=1000, seed=0, scales=(0.5, 0.8, 1, 1.5, 2, 2.5)).data
data["y"] += data["env"] + np.array([-0.3, 0.2, 0, 0.3, -0.2, 0])[data["env"]] * data["x1"]
varying = cs.CoCo.from_formula("y ~ x1 + x2", data, env="env").fit()
print(varying.identification, varying.conf_int().assign(spread=varying.spread).round(2), sep="\n")
varying.plot_environments()

# %% [markdown]
# ## Conclusion
#
# Read `results.selection` before the coefficients, and report what was excluded and what is in doubt. If the fit warns
# that the environments are too alike, it is a plain regression; look for an environment that disturbs the columns.
#
# What the method cannot tell: a non-cause that no environment disturbs looks exactly like a cause, however many rows
# there are.
