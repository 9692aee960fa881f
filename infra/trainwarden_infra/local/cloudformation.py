"""CloudFormation: moto keeps the stacks and resolves references; `resources.py` creates what they declare."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from unittest import mock

from moto.cloudformation import models, parsing

from trainwarden_infra.local.account import ACCOUNT, REGION, Json, LocalCloudError, Operations
from trainwarden_infra.local.assembly import Assembly
from trainwarden_infra.local.isolation import Connections
from trainwarden_infra.local.moto_backends import MotoBackends
from trainwarden_infra.local.resources import Created, Declared, Resources

_BOOTSTRAP_STACK = "CDKToolkit"


@contextlib.contextmanager
def creating_with(resources: Resources) -> Iterator[None]:
    """Replaces moto's own creation of resources, which skips many types and properties without a word."""
    parse_yaml = models.Stack.parse_template

    def parse_template(template: str) -> Any:
        # moto tries YAML first, which takes most of a second for a large JSON template.
        return json.loads(template) if template.lstrip().startswith("{") else parse_yaml(template)

    def create(logical_id: str, declaration: Json, stack: Any, **_: str) -> Created | None:
        if "Condition" in declaration and not stack.lazy_condition_map[declaration["Condition"]]:
            return None
        # moto ignores DependsOn when a reference leads it to a resource.
        dependencies = declaration.get("DependsOn", [])
        for dependency in [dependencies] if isinstance(dependencies, str) else dependencies:
            stack[dependency]
        properties = parsing.clean_json(declaration.get("Properties", {}), stack)
        created = resources.create(
            Declared(declaration["Type"], logical_id, properties, stack["AWS::StackName"], stack.stack_id)
        )
        created.cf_resource_type, created.logical_resource_id = declaration["Type"], logical_id
        return created

    with (
        mock.patch.object(parsing, "parse_and_create_resource", create),
        # It knows only the attributes of moto's own resources. Ours refuse an unknown one when it is read.
        mock.patch.object(parsing.ResourceMap, "validate_outputs"),
        mock.patch.object(models.Stack, "parse_template", staticmethod(parse_template)),
        mock.patch.object(models.ChangeSet, "apply", _apply_change_set),
    ):
        yield


def refusals() -> Operations:
    return {"UpdateStack": _refuse_change, "DeleteStack": _refuse_change}


def deploy(assembly: Assembly, connections: Connections, moto: MotoBackends) -> None:
    """Does what `cdk bootstrap` and `cdk deploy` do, without the seconds that the CLI takes."""
    template = assembly.template
    if version := template.get("Parameters", {}).get("BootstrapVersion"):
        connections.client("ssm").put_parameter(Name=version["Default"], Value="30", Type="String", Overwrite=True)
    uploads = list(assembly.uploads())
    for bucket in {upload.bucket for upload in uploads}:
        connections.client("s3").create_bucket(Bucket=bucket)
    for upload in uploads:
        moto.put_object(upload.bucket, upload.key, upload.file.read_bytes())
    connections.client("cloudformation").create_stack(
        StackName=assembly.stack_name, TemplateBody=json.dumps(template), Capabilities=["CAPABILITY_NAMED_IAM"]
    )


def outputs() -> dict[str, str]:
    stacks = models.cloudformation_backends[ACCOUNT][REGION].stacks.values()
    return {
        output["OutputKey"]: output["OutputValue"]
        for stack in stacks
        if stack.name != _BOOTSTRAP_STACK
        for output in stack.outputs or []
    }


def _apply_change_set(change_set: Any) -> None:
    """moto treats a new stack as an update of an empty one, loses its parameters and hides every failure."""
    if change_set.change_set_type != "CREATE":
        _refuse_change({})
    stack = change_set.stack
    stack.template, stack.template_dict = change_set.template, change_set.template_dict
    stack.resource_map = stack._create_resource_map()
    stack.output_map = stack._create_output_map()
    stack.resource_map.create(stack.template_dict)


def _refuse_change(_: Json) -> Json:
    raise LocalCloudError("the local cloud creates stacks, but neither updates nor deletes them")
