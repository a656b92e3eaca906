"""What each figure is called, and what it means, for people."""

BOUNDED_RATES = ("escape_rate", "overkill_rate", "review_rate")
"""These have a one-sided bound in place of a two-sided interval."""
IN_PIXELS = ("width_error",)
"""These are lengths. Every other figure of an evaluation is a share."""

FIGURE_NAMES = {
    "accuracy": "Accuracy",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "ap50": "AP50",
    "ap50_95": "AP50-95",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "voc_map": "mAP",
    "voc_ap": "All-point AP",
    "voc_precision": "Precision at 0.5",
    "voc_recall": "Recall at 0.5",
    "voc_f1": "F1 at 0.5",
    "auroc": "AUROC",
    "pixel_auroc": "Pixel AUROC",
    "pixel_f1": "Pixel F1",
    "pixel_precision": "Pixel precision",
    "pixel_recall": "Pixel recall",
    "miou": "Mean IoU",
    "iou": "IoU",
    "length_error": "Length error",
    "width_error": "Width error",
    "escape_rate": "Escape rate",
    "overkill_rate": "Overkill rate",
    "review_rate": "Review rate",
    "held_rate": "Good parts held back",
    "class_error_rate": "Wrong class",
    "images_per_second": "Images a second",
    "squared_error": "Sum of squared errors",
    "closest_centres": "Gap between closest centres",
}

FIGURE_MEANINGS = {
    "accuracy": "images given the right class",
    "macro_precision": "calls that are right, mean over classes",
    "macro_recall": "images recognised, mean over classes",
    "macro_f1": "both of those in one figure",
    "map50": "average precision; a box must overlap by half",
    "map50_95": "the same, up to nearly exact boxes",
    "precision": "reported boxes that are real, mean over classes",
    "recall": "real defects reported, mean over classes",
    "f1": "both of those in one figure",
    "auroc": "how often a defective part has a higher risk than a good one",
    "pixel_auroc": "how often a defective pixel is hotter than a sound one",
    "pixel_f1": "pixel precision and recall in one figure",
    "pixel_precision": "outlined pixels that are defective",
    "pixel_recall": "defective pixels that are outlined",
    "miou": "overlap of outlines and labels, mean over classes and sound surface",
    "length_error": "how far a length typically is from its label's",
    "width_error": "how far a width typically is from its label's",
    "escape_rate": "defective parts that pass",
    "overkill_rate": "good parts that fail",
    "review_rate": "parts left to a person",
    "held_rate": "good parts that fail or go to review",
    "class_error_rate": "parts that are given another class than their label",
}


def format_figure(value: float | None, name: str = "", share: str = ".1%") -> str:
    """Format the figure `name`: a length in pixels, and any other with the format `share`."""
    return "–" if value is None else f"{value:.1f} px" if name in IN_PIXELS else format(value, share)


def format_points(difference: float) -> str:
    """Format the difference of two shares in percentage points, with its sign."""
    return f"{100 * difference:+z.1f}"
