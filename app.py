"""The CDK app. Settings come from `cdk deploy -c NAME=VALUE`."""

import sys

from trainwarden.core.errors import InputError
from trainwarden_infra.stack import build_app

try:
    build_app().synth()
except InputError as error:
    sys.exit(f"trainwarden: {error}")
