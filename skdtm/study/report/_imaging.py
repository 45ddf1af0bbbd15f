"""What the report shows of explanation maps: means, likeness and single patients."""

from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skdtm.exceptions import DataError
from skdtm.explain import arrange_maps
from skdtm.plot import MapDisplay, MeanMapDisplay, SimilarityDisplay
from skdtm.study._privacy import MIN_GROUP
from skdtm.study.plan._outcomes import Classes, Survival
from skdtm.study.report._blocks import Picture, picture
from skdtm.study.report._figures import shown_predictions
from skdtm.study.results._findings import Findings
from skdtm.study.run._maps import resize

_MAX_GROUPS = 8


def _similarity(display: SimilarityDisplay, figure: Figure) -> None:
    legend: Any = display.plot(figure=figure).ax_.get_legend()
    # The counts in the legend may be of few patients.
    for text in legend.get_texts():
        text.set_text(text.get_text().rpartition(" (")[0])


@dataclass
class Imaging:
    """The maps of one model, joined with its predictions."""

    study: Findings
    name: str

    def __post_init__(self) -> None:
        outcome: Any = self.study.outcome
        self.data = self.study.maps[self.name]
        frame = shown_predictions(self.study)[self.name].set_index("row")
        self.frame = frame.loc[self.data["rows"]].reset_index()
        # Indexed by position among the maps.
        self.verdicts: pd.DataFrame = outcome.verdicts(self.frame)

    @property
    def meaning(self) -> str:
        """What a warm colour stands for."""
        outcome = self.study.outcome
        if not isinstance(outcome, Classes):
            return "longer survival"
        return "the predicted class" if outcome.kind == "nominal" else outcome.event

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

    def pictures(self, number: int) -> list[Picture]:
        """Draw the mean maps and the similarity plot."""
        verdicts, layout, found = self.verdicts, self.layout, []
        right = verdicts["observed"] == verdicts["predicted"]
        words = right.map({True: ", right", False: ", wrong"})
        if means := self._means("Predicted " + verdicts["predicted"] + words):
            found.append(
                picture(
                    f"mean_maps_{number}",
                    f"Mean maps of {self.name}",
                    f"{self.data['method']} maps of held-out patients, averaged over "
                    f"slices and shown on the mean scan. Warm colours speak for "
                    f"{self.meaning}, cool ones against. Means are anatomical only if "
                    f"the scans are in one space. Groups of fewer than {MIN_GROUP} are "
                    "not shown.",
                    lambda figure: MeanMapDisplay(means).plot(figure=figure),
                    size=(9.6, 2.9 * -(-len(means) // 4)),
                )
            )
        if layout is not None and (
            clusters := self._means("Cluster " + layout["cluster"].astype(str))
        ):
            display = SimilarityDisplay(
                layout[["x", "y"]],
                layout["observed"],
                layout["predicted"],
                layout["cluster"],
                clusters,
            )
            found.append(
                picture(
                    f"similarity_{number}",
                    f"Similarity of the maps of {self.name}",
                    "A t-SNE plot with k-means clusters, and each cluster's mean map. "
                    "Only nearness has meaning: axes and long distances have none.",
                    partial(_similarity, display),
                    size=(9.6, 7),
                )
            )
        return found

    def _means(self, groups: pd.Series) -> dict[str, MapDisplay]:
        anatomy, displays = self.data["anatomy"], {}
        sizes = self.frame["patient"].groupby(groups).nunique().nlargest(_MAX_GROUPS)
        for group in sorted(sizes.index[sizes >= MIN_GROUP]):
            mean = self.data["maps"][groups.index[groups == group]].mean(axis=0)
            displays[group] = MapDisplay(
                resize(mean, anatomy.shape),
                anatomy,
                voxel_size=self.data["extent"] / anatomy.shape,
            )
        return displays

    def browser(self, ids: bool) -> dict[str, Any]:
        """Return the scans that were kept, and the points that link to them."""
        data = self.data
        patients: list[dict[str, Any]] = []
        places = pd.Index(data["rows"]).get_indexer(data["shown"])
        for place, scan, overlay in zip(
            places, data["scans"], data["overlays"], strict=True
        ):
            row = self.frame.iloc[[place]]
            low, high = scan.min(), scan.max()
            grey = 255 * (scan - low) / (high - low or 1)
            signed = 127 * overlay / (np.abs(overlay).max() or 1)
            patients.append(
                {
                    "name": str(row["id"].item())
                    if ids
                    else f"Patient {len(patients) + 1}",
                    "facts": self._facts(row)
                    + [["Map", "empty"]] * (not overlay.any()),
                    "scan": b64encode(grey.round().astype(np.uint8).tobytes()).decode(),
                    "map": b64encode(signed.round().astype(np.int8).tobytes()).decode(),
                }
            )
        return {
            "shape": data["scans"].shape[1:],
            "extent": data["extent"].tolist(),
            "patients": patients,
            "points": self._points({place: i for i, place in enumerate(places)}),
        }

    def _facts(self, row: pd.DataFrame) -> list[list[str]]:
        outcome: Any = self.study.outcome
        if isinstance(outcome, Survival):
            end = "Event" if row["event"].item() else "Censored"
            return [
                [f"{end} at", f"{row['time'].item():.4g}"],
                ["Predicted time", f"{row['predicted'].item():.4g}"],
            ]
        about = (
            "Its probability"
            if outcome.kind == "nominal"
            else f"Risk of {outcome.event}"
        )
        return [
            ["Observed", str(row["observed"].item())],
            ["Predicted", str(row["predicted"].item())],
            [about, f"{outcome.risk(row)[1].item():.0%}"],
        ]

    def _points(self, patients: dict[Any, int]) -> list[dict[str, Any]]:
        if self.layout is None:
            return []
        xy = self.layout[["x", "y"]].astype(float)
        scaled = ((xy - xy.min()) / (xy.max() - xy.min())).fillna(0.5).round(3)
        return [
            {
                "x": scaled.at[place, "x"],
                "y": scaled.at[place, "y"],
                "predicted": row["predicted"],
                "right": row["observed"] == row["predicted"],
                "patient": patients.get(place),
            }
            for place, row in self.layout.iterrows()
        ]
