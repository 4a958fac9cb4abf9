# %% [markdown]
# # Finding causes on a real device
#
# What sets the reading of a light sensor?
#
# The light tunnel (Gamella, Peters and Bühlmann 2025, CC BY 4.0) has a lamp with red, green and blue settings, a meter
# for its current, and several infrared and visible-light sensors. We know the answer from the hardware: the three
# colours drive the sensor `ir_1`, and the other readings only share its causes. Can the data alone tell?
#
# The script reads `chamber_lt.csv.gz` from the folder in `CAUSALSTATS_DATA` if that is set. Otherwise it downloads the
# data with the `causalchamber` package.

# %%
import os
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import causalstats as cs

sensor_runs = ["reference", "t_vis_1_strong", "t_ir_2_strong", "t_vis_2_strong", "t_ir_3_strong", "v_c_strong"]
colour_runs = ["red_strong", "green_strong", "blue_strong"]
new_runs = ["t_vis_1_mid", "t_ir_2_mid", "t_vis_2_mid", "t_ir_3_mid"]

if folder := os.environ.get("CAUSALSTATS_DATA"):
    tunnel = pd.read_csv(Path(folder) / "chamber_lt.csv.gz")
else:
    from causalchamber.datasets import Dataset

    with tempfile.TemporaryDirectory() as folder:
        dataset = Dataset("lt_interventions_standard_v1", root=folder)
        names = sensor_runs + colour_runs + new_runs
        runs = {name: dataset.get_experiment(f"uniform_{name}").as_pandas_dataframe() for name in names}
    tunnel = pd.concat(runs, names=["environment"]).reset_index("environment")

# %% [markdown]
# ## Runs that disturb the other sensors
#
# Beside a reference run, five runs each change one other instrument: a sensor's exposure, or the meter's reference
# voltage. None touches `ir_1`. The noise grows with the brightness, so we ask for a robust covariance.

# %%
formula = "ir_1 ~ red + green + blue + current + vis_1 + ir_2 + vis_2 + ir_3"
data = tunnel[tunnel["environment"].isin(sensor_runs)]
models = {own.__name__: own.from_formula(formula, data, env="environment") for own in (cs.CoCo, cs.ERM)}
fits = {name: model.fit(cov_type="HC1") for name, model in models.items()}
fits["Sparse"] = models["CoCo"].fit(cov_type="HC1", sparse=True)
print(cs.compare(fits))

# %% [markdown]
# Pooled least squares gives weight to every other sensor, and so understates each colour's effect. CoCo calls the
# colours causes, excludes two sensors, and doubts the other three readings. A device has few and strong causes, so the
# sparse fit suits it too, and keeps exactly the colours.

# %%
print(fits["CoCo"].summary())
fits["CoCo"].plot_environments()

# %% [markdown]
# Four runs that no fit has seen set the same exposures to other values. CoCo's error is about the same in all.
# The pooled fit is a little better in three, where the other sensors still help, and much worse in the fourth.

# %%
new = tunnel[tunnel["environment"].isin(new_runs)]
squares = pd.DataFrame({name: (new["ir_1"] - fit.predict(new)) ** 2 for name, fit in fits.items()})
errors = squares.groupby(new["environment"].to_numpy()).mean() ** 0.5
errors.plot.barh(xlabel="Root mean squared error", figsize=(6.4, 3.2))
plt.tight_layout()
print(errors.round())

# %% [markdown]
# CoCo can rule out only what some run disturbs. Fitted without the one run that changes `vis_1`, it relies on that
# sensor as pooling does, and fails there just as badly:

# %%
print(pd.DataFrame({name: model.leave_one_environment_out()["risk"] ** 0.5 for name, model in models.items()}).round())

# %% [markdown]
# ## Runs that change the colours
#
# No run so far changed a colour. Three more runs turn one colour up. The lamp is only roughly linear, and with 18,000
# rows the invariance test notices. Other sensors can now make up for the curve, so fewer of them are refuted.

# %%
data = tunnel[tunnel["environment"].isin(sensor_runs + colour_runs)]
wider = cs.CoCo.from_formula(formula, data, env="environment").fit(cov_type="HC1")
print(wider.selection[["status", "evidence"]].round(1), wider.invariance_test, sep="\n")
wider.plot_environments()

# %% [markdown]
# ## Conclusion
#
# The three colours drive `ir_1`, red the most. Their slopes are averages, and shift by about a tenth with the range.
#
# What the method cannot tell: a sensor that no run disturbs enough has a coefficient as steady as a cause's, and is
# kept. Nor can the test say whether it rejects for curvature, as here, or for a missing cause. That takes knowledge of
# the device.
