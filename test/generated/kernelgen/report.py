"""The totals of a run."""

import re
from collections import Counter


def report(outcomes, seconds, most_refused):
    """Prints the totals, and gives whether the run passes."""
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    features = Counter(feature for outcome in outcomes if outcome.verdict == "clean" for feature in outcome.features)
    print("\nClean kernels that use each feature:")
    for feature in sorted(features, key=str.lower):
        print(f"{features[feature]:7} {feature}")
    for verdict in ("refused", "failed"):
        texts = (outcome.summary for outcome in outcomes if outcome.verdict == verdict)
        if summaries := Counter(re.sub(r"'[a-z]\d+'", "a variable", text) for text in texts):
            print(f"\n{verdict.capitalize()}:", *(f"{n:7} {text}" for text, n in summaries.most_common()), sep="\n")
    share = verdicts["refused"] / len(outcomes)
    print(
        f"\n{len(outcomes)} kernels in {seconds:.0f} s: {verdicts['clean']} clean, "
        f"{verdicts['refused']} refused ({share:.1%}), {verdicts['failed']} failed"
    )
    return not verdicts["failed"] and share < most_refused
