"""Puts and gets S3 objects with the standard library alone. A training image need not have boto3."""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import IO, Any, NamedTuple

_TIMEOUT_S = 10
_CREDENTIALS_KEPT_S = 240
# Where a SageMaker or ECS container gets its role's credentials.
_CONTAINER_ENDPOINT = "http://169.254.170.2"


class Credentials(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


def signed_headers(
    method: str, url: str, digest: str, region: str, credentials: Credentials, now: float
) -> dict[str, str]:
    """AWS Signature Version 4, for a URL with no query. `digest` is the body's SHA-256."""
    parts, stamp = urllib.parse.urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {"host": parts.netloc, "x-amz-content-sha256": digest, "x-amz-date": stamp}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names, scope = ";".join(headers), [stamp[:8], region, "s3", "aws4_request"]
    request = "\n".join(
        [method, parts.path, "", *(f"{name}:{value}" for name, value in headers.items()), "", names, digest]
    )
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{credentials.secret_key}".encode()
    for part in (*scope, text):
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([credentials.access_key, *scope])
    return {
        **headers,
        "authorization": f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}",
    }


class S3Prefix:
    def __init__(self, uri: str) -> None:
        self._bucket, _, prefix = uri[len("s3://") :].partition("/")
        self._prefix = f"{prefix.rstrip('/')}/" if prefix else ""
        self._region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        self._opener: urllib.request.OpenerDirector | None = None
        self._credentials: tuple[float, Credentials] | None = None
        self._botocore_credentials: Any = None

    def put(self, key: str, body: IO[bytes]) -> None:
        digest = hashlib.sha256()
        for block in iter(lambda: body.read(1 << 20), b""):
            digest.update(block)
        self._request("PUT", key, digest.hexdigest(), body)

    def get(self, key: str) -> bytes:
        return self._request("GET", key, hashlib.sha256().hexdigest(), None)

    def url(self, key: str) -> str:
        path = urllib.parse.quote(self._prefix + key)
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            return f"{endpoint.rstrip('/')}/{self._bucket}/{path}"
        host = f"s3.{self._region}.amazonaws.com{'.cn' if self._region.startswith('cn-') else ''}"
        # S3's certificate does not cover a bucket name with dots.
        return (
            f"https://{host}/{self._bucket}/{path}" if "." in self._bucket else f"https://{self._bucket}.{host}/{path}"
        )

    def _request(self, method: str, key: str, digest: str, body: IO[bytes] | None) -> bytes:
        url = self.url(key)
        headers = signed_headers(method, url, digest, self._region, self._current_credentials(), time.time())
        if body is not None:
            headers.update(
                {"content-length": str(body.seek(0, os.SEEK_END)), "content-type": "application/octet-stream"}
            )
            body.seek(0)
        self._opener = self._opener or _opener(url)
        try:
            with self._opener.open(
                urllib.request.Request(url, body, headers, method=method), timeout=_TIMEOUT_S
            ) as answer:
                return bytes(answer.read(65536))
        except urllib.error.HTTPError as error:
            with error:
                text = error.read(4096).decode(errors="replace")
            # The next attempt goes to the bucket's own region.
            named = re.search(r"<Region>([a-z0-9-]+)<", text)
            region = error.headers.get("x-amz-bucket-region") or (named[1] if named else "")
            self._region = region if re.fullmatch(r"[a-z0-9-]+", region) else self._region
            code = re.search(r"<Code>(\w+)<", text)
            raise OSError(f"S3 answered {error.code} {code[1] if code else error.reason}") from None

    def _current_credentials(self) -> Credentials:
        if self._credentials is None or time.monotonic() > self._credentials[0]:
            found = _from_variables() or _from_container() or self._from_botocore()
            self._credentials = (time.monotonic() + _CREDENTIALS_KEPT_S, found)
        return self._credentials[1]

    def _from_botocore(self) -> Credentials:
        """Profiles, single sign-on and instance roles, on a machine that has the library."""
        if self._botocore_credentials is None:
            try:
                import botocore.session
            except ImportError:
                raise OSError("no AWS credentials") from None
            self._botocore_credentials = botocore.session.Session().get_credentials()
        if self._botocore_credentials is None:
            raise OSError("no AWS credentials")
        return Credentials(*self._botocore_credentials.get_frozen_credentials()[:3])


def _opener(url: str) -> urllib.request.OpenerDirector:
    if not url.startswith("https:"):
        return urllib.request.build_opener()
    import ssl

    # Some images have no certificates but those that came with a Python package.
    context = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE") or None)
    if not context.cert_store_stats()["x509_ca"]:
        try:
            import certifi

            context.load_verify_locations(certifi.where())
        except ImportError:
            pass
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))


def _from_variables() -> Credentials | None:
    access_key, secret_key = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
    return (
        Credentials(access_key, secret_key, os.environ.get("AWS_SESSION_TOKEN")) if access_key and secret_key else None
    )


def _from_container() -> Credentials | None:
    path = os.environ.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    url = _CONTAINER_ENDPOINT + path if path else os.environ.get("AWS_CONTAINER_CREDENTIALS_FULL_URI")
    if not url:
        return None
    token = os.environ.get("AWS_CONTAINER_AUTHORIZATION_TOKEN")
    if token_file := os.environ.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"):
        with open(token_file) as file:
            token = file.read().strip()
    request = urllib.request.Request(url, headers={"Authorization": token} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=_TIMEOUT_S) as answer:
        given = json.load(answer)
    return Credentials(given["AccessKeyId"], given["SecretAccessKey"], given.get("Token"))
