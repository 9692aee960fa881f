"""Tells the jobs that run someone else's algorithm, and so cannot take the collector."""

import re

from trainwarden.attaching.draft import Draft, spelled

_ECR_IMAGE = re.compile(r"(?P<account>\d{12})\.dkr\.ecr[^/]*/(?P<repository>[^:@]+)")
# The repositories of the built-in algorithms, from the SDK's image_uri_config.
_BUILT_IN = {
    "blazingtext",
    "factorization-machines",
    "forecasting-deepar",
    "image-classification",
    "ipinsights",
    "kmeans",
    "knn",
    "lda",
    "linear-learner",
    "ntm",
    "object-detection",
    "object2vec",
    "pca",
    "randomcutforest",
    "sagemaker-xgboost",
    "semantic-segmentation",
    "seq2seq",
    "xgboost",
}


def why_no_collector(draft: Draft) -> str | None:
    if draft.names_algorithm:
        return "a Marketplace or registered algorithm accepts only the channels that it declares"
    if draft.has_own_entry_point:
        return None
    if not draft.image:
        return "the job names no training image for it to run in"
    image = _ECR_IMAGE.match(spelled(draft.image))
    # A repository in the role's account is the user's own, whatever its name.
    if image and image["repository"] in _BUILT_IN and f"::{image['account']}:" not in spelled(draft.role):
        return f"{image['repository']} is a built-in algorithm, which may fail on an extra channel, as XGBoost does"
    return None
