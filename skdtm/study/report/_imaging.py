"""What the report shows of explanation maps: means, likeness and what was done."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skdtm.exceptions import DataError
from skdtm.explain import arrange_maps
from skdtm.io import stretch
from skdtm.plot import MapDisplay, MeanMapDisplay, SimilarityDisplay
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._outcomes import Classes, Survival
from skdtm.study.report._blocks import WIDE, Block, Paragraph, Picture, picture, slug
from skdtm.study.report._figures import shown_predictions
from skdtm.study.report._names import Labels
from skdtm.study.report._regions import region_blocks, region_methods
from skdtm.study.results._findings import Findings
from skdtm.study.results._maps import ADDITIVE, group_means, verdict_groups
from skdtm.study.run._maps import resize

_METHODS = {
    "DeepSHAP": "SHAP values (DeepSHAP)",
    "Occlusion": "occlusion",
    "GradCAM": "Grad-CAM",
    "AttentionRelevance": "gradient-weighted attention",
}


@dataclass
class Imaging:
    """One entry of a study's maps, joined with its model's predictions."""

    study: Findings
    name: str

    def __post_init__(self) -> None:
        self.data, self.labels = self.study.maps[self.name], Labels(self.study)
        self.everyone = shown_predictions(self.study)[self.data["model"]]
        self.everyone = self.everyone.set_index("row")
        self.by_row = self.study.outcome.verdicts(self.everyone).map(
            self.labels.of_class
        )
        # These two are indexed by position among the sample's maps.
        self.frame = self.everyone.loc[self.data["rows"]].reset_index()
        verdicts = self.by_row.reindex(self.data["rows"]).reset_index(drop=True)
        self.verdicts: pd.DataFrame = verdicts.dropna()

    @property
    def title(self) -> str:
        """The model, with its scan if it has maps of several."""
        model, scan = self.data["model"], self.data["scan"]
        return model if self.name == model else f"{model}, {self.labels.column(scan)}"

    @property
    def stem(self) -> str:
        """The end of the names of this entry's files."""
        model = self.data["model"]
        own = [name for name, maps in self.study.maps.items() if maps["model"] == model]
        if len(own) == 1:
            return slug(self.study, model)
        scan = f"{own.index(self.name) + 1} {self.data['scan']}"
        return f"{slug(self.study, model)}_{_words(scan)}"

    @property
    def method(self) -> str:
        """How the maps were made, in the reader's words."""
        return _METHODS.get(self.data["method"], self.data["method"])

    @property
    def meaning(self) -> str:
        """What a warm colour stands for."""
        outcome = self.study.outcome
        if isinstance(outcome, Classes):
            nominal = outcome.kind == "nominal"
            return "the predicted class" if nominal else self.labels.event
        if isinstance(outcome, Survival):
            return "longer survival"
        return f"a higher {self.labels.outcome}"

    @property
    def unit(self) -> tuple[str, int]:
        """The unit of a map's sums, behind a comma, and the factor that gives it."""
        if self.data["method"] not in ADDITIVE:
            return ", arbitrary units", 1
        if isinstance(self.study.outcome, Classes):
            return ", percentage points", 100
        unit = self.labels.get(self.study.outcome.name, "unit")
        return f", {unit}" if unit else "", 1

    @cached_property
    def layout(self) -> pd.DataFrame | None:
        """Each map's `x`, `y` and `cluster`; None if they are too few or all alike."""
        n_clusters = int(np.clip(len(self.verdicts) // 15, 2, 4))
        try:
            points, clusters = arrange_maps(
                self.data["maps"][self.verdicts.index],
                n_clusters=n_clusters,
                random_state=self.study.settings["seed"],
            )
        except DataError:
            return None
        return self.verdicts.assign(x=points[:, 0], y=points[:, 1], cluster=clusters)

    @cached_property
    def means(self) -> dict[str, np.ndarray]:
        """The mean map of each kind of prediction."""
        means = self.data["means"]
        if means is None:
            groups = verdict_groups(self.verdicts)
            means = group_means(self.data["maps"], groups, self.frame)
        named = {}
        for rows, mean in means:
            observed, predicted = self.by_row.loc[rows[0], ["observed", "predicted"]]
            verdict = "correct" if observed == predicted else "incorrect"
            named[f"Predicted {predicted}, {verdict}"] = mean
        return named

    def blocks(self) -> list[Block]:
        """Give the figures and tables of this entry."""
        return [
            *self._shares(),
            *self._mean_maps(),
            *self._overlap(),
            *region_blocks(self),
            *self._similarity(),
        ]

    def files(self) -> dict[str, Any]:
        """Give a writer for each mean map as NIfTI, named as in the figure."""
        files = {}
        for number, (title, mean) in enumerate(self.means.items(), 1):
            name = f"maps/mean_map_{self.stem}_{number}_{_words(title)}.nii.gz"
            files[name] = self._nifti(mean, title).to_filename
        return files

    def methods(self) -> str:
        """Say what was explained, and how."""
        data, n = self.data, self.data["n_explained"]
        everyone = n == self.everyone["patient"].nunique()
        text = (
            f"For {self.title}, the predictions of {'all ' * everyone}{n:,} held-out "
            f"patients{' drawn at random' * (not everyone)} were mapped by "
            f"{self.method}, each with the model of their own fold"
        )
        if data["centred"] and data["method"] in (*ADDITIVE, "Occlusion"):
            text += " and against its mean training scan"
        elif data["is_mask"] and data["method"] in (*ADDITIVE, "Occlusion"):
            text += " and against an empty mask"
        text += "."
        if data["relative"]:
            text += " The patients' mean map was subtracted from each."
        if data["smooth"]:
            text += (
                " For the figures, maps were smoothed with a Gaussian whose full width "
                "at half maximum was a fourteenth of the field of view."
            )
        if data["in_mni"]:
            text += " Means are shown on the MNI152 template, as nilearn provides it."
        return text + region_methods(self)

    def _shares(self) -> list[Paragraph]:
        shares = self.data["shares"]
        first = next(
            m for m in self.study.maps.values() if m["model"] == self.data["model"]
        )
        if len(shares) < 2 or first is not self.data or not sum(shares.values()):
            return []
        parts = ", ".join(
            f"{self.labels.column(name)} {share / sum(shares.values()):.0%}"
            for name, share in shares.items()
        )
        return [
            Paragraph(
                f"By how far their attributions vary between patients, the scans of "
                f"{self.data['model']} share its image term as follows: {parts}."
            )
        ]

    def _mean_maps(self) -> list[Picture]:
        if not self.means:
            return []
        displays = {title: self._display(mean) for title, mean in self.means.items()}
        display = MeanMapDisplay(displays)
        kind = "average" if self.data["anatomy"].shape[2] == 1 else "row"
        width, height = display.size(kind)
        ground = (
            "the mean scan. Means are anatomical only if the scans are in one space"
        )
        if self.data["in_mni"]:
            ground = "the MNI152 template, with slices in millimetres"
        scale = ""
        if self.data["method"] in ADDITIVE:
            of = "probability" if self.unit[1] == 100 else "prediction"
            scale = f" Values are one voxel's part of the {of}, on the model's grid."
        if self.data["relative"]:
            scale += " The mean map of all patients is subtracted."
        return [
            picture(
                f"mean_maps_{self.stem}",
                f"Mean maps of {self.title}",
                f"Held-out patients' maps by {self.method}, averaged by kind of "
                f"prediction and shown on {ground}. Warm colours speak for "
                f"{self.meaning}, cool ones against.{scale} Groups and places with "
                f"fewer than {MIN_GROUP} patients are not shown.",
                lambda figure: display.plot(kind, figure=figure),
                size=(WIDE, 1.08 * WIDE * height / width),
            )
        ]

    def _overlap(self) -> list[Picture]:
        if (counts := self.data["overlap"]) is None:
            return []

        def draw(figure: Figure) -> None:
            ax = figure.add_subplot()
            display = self._display(counts).plot("row", ax=ax, colorbar=False)
            scale = ax.inset_axes((1.02, 0, 0.025, 1), facecolor="0.3")
            ticks = MaxNLocator(4, integer=True)
            figure.colorbar(display.images_[0], scale, label="Patients", ticks=ticks)
            scale.set_ylim(bottom=0)

        return [
            picture(
                f"mean_maps_{self.stem}_lesions",
                f"Where the lesions lie, for {self.title}",
                "Number of the mapped patients with a lesion at each place; fewer than "
                f"{MIN_GROUP} are not shown. A map says nothing where nobody had one.",
                draw,
                size=(WIDE, 1.5),
            )
        ]

    def _similarity(self) -> list[Picture]:
        if (layout := self.layout) is None:
            return []
        clusters = {
            f"Cluster {layout['cluster'][self.frame['row'] == rows[0]].item()}": (
                self._display(mean)
            )
            for rows, mean in group_means(
                self.data["maps"], layout["cluster"], self.frame
            )
        }
        if not clusters:
            return []
        display = SimilarityDisplay(
            layout[["x", "y"]],
            layout["observed"],
            layout["predicted"],
            layout["cluster"],
            clusters,
        )
        return [
            picture(
                f"similarity_{self.stem}",
                f"Similarity of the maps of {self.title}",
                f"A t-SNE plot of {len(layout)} maps with k-means clusters, and each "
                "cluster's mean map, averaged over slices. Only nearness has meaning: "
                "axes and long distances have none.",
                partial(_without_counts, display),
                size=(WIDE, 5.6),
            )
        ]

    def _affine(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.data["affine"] @ stretch(shape, self.data["anatomy"].shape)

    def _display(self, values: np.ndarray) -> MapDisplay:
        if self.data["in_mni"]:
            return MapDisplay.on_template(values, self._affine(values.shape))
        anatomy = self.data["anatomy"]
        return MapDisplay(
            resize(values, anatomy.shape),
            anatomy,
            voxel_size=self.data["extent"] / anatomy.shape,
            sides=self.data["sided"],
        )

    def _nifti(self, values: np.ndarray, title: str) -> nib.Nifti1Image:
        affine, code = np.diag([*self.data["extent"] / values.shape, 1]), "unknown"
        if self.data["affine"] is not None:
            affine = self._affine(values.shape)
            code = "mni" if self.data["in_mni"] else "aligned"
        image = nib.Nifti1Image(values.astype(np.float32), affine)
        image.set_sform(affine, code)
        image.set_qform(affine, code)
        image.header.set_xyzt_units("mm")
        image.header["descrip"] = title.encode()[:80].decode(errors="ignore").encode()
        return image


def _words(text: str) -> str:
    """Reduce a text to what is safe in a file's name."""
    text = text.lower().replace(">", " above ").replace("≤", " up to ")
    return "_".join(re.findall("[a-z0-9]+", text))[:50]


def _without_counts(display: SimilarityDisplay, figure: Figure) -> None:
    legend: Any = display.plot(figure=figure).ax_.get_legend()
    # The counts in the legend may be of few patients.
    for text in legend.get_texts():
        text.set_text(text.get_text().rpartition(" (")[0])
