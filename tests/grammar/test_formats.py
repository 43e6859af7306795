"""Formats that the jsonschema library checks loosely or not at all, against Pydantic, `ipaddress` and jsonschema-rs."""

import base64
import ipaddress
import json
import random
import uuid
from fractions import Fraction
from typing import Annotated

import jsonschema_rs
import pydantic
import pytest
from support.constraints import string


def uuid_case(version):
    good = str(uuid.UUID(int=2**127 + 99, version=4)).replace("-4", f"-{version}")
    return Annotated[uuid.UUID, pydantic.types.UuidVersion(version)], [good], [str(uuid.UUID(int=7))]


# Format: (the type that Pydantic writes it for, valid texts, invalid ones).
PYDANTIC = {
    **{f"uuid{version}": uuid_case(version) for version in (1, 3, 4, 5, 6, 7, 8)},
    "ipvanyaddress": (pydantic.IPvAnyAddress, ["1.2.3.4", "::1"], ["1.2.3"]),
    "ipv4interface": (ipaddress.IPv4Interface, ["1.2.3.4/8"], ["1.2.3.4/33"]),
    "ipv6interface": (ipaddress.IPv6Interface, ["fe80::1/64"], ["::1/129"]),
    "ipvanyinterface": (pydantic.IPvAnyInterface, ["1.2.3.4/8", "::1/0"], ["/8"]),
    "ipv4network": (ipaddress.IPv4Network, ["172.16.0.0/12", "1.2.3.4"], ["172.17.0.0/12"]),
    "ipv6network": (ipaddress.IPv6Network, ["2001:db8::/29", "::/0"], ["2001:db8::/28"]),
    "ipvanynetwork": (pydantic.IPvAnyNetwork, ["10.0.0.0/8", "fe80::/10"], ["10.0.0.1/8"]),
    "base64": (pydantic.Base64Bytes, [base64.b64encode(b"\xff" * n).decode() for n in range(5)], ["a"]),
    "base64url": (pydantic.Base64UrlBytes, [base64.urlsafe_b64encode(b"\xff" * 4).decode()], ["a"]),
    "fraction": (Fraction, ["-1/3", "2", "0.5"], ["1/", "a"]),
    "name-email": (pydantic.NameEmail, ["Zoë O'Hara <z@a.org>", "z@a.org"], ["Zoë"]),
    "multi-host-uri": (pydantic.networks._BaseMultiHostUrl, ["postgres://u:p@a:5432,b/db?x=1"], ["a://b:65536"]),
}


def is_valid(adapter, text):
    try:
        adapter.validate_json(text)
    except ValueError:
        return False
    return True


def quoted(texts):
    return [json.dumps(text) for text in texts]


@pytest.mark.parametrize("name", PYDANTIC)
def test_pydantic_reads_what_its_formats_allow(accepted, written, name):
    kind, good, bad = PYDANTIC[name]
    adapter, schema = pydantic.TypeAdapter(kind), string(format=name)
    assert f'"format": "{name}"' in json.dumps(adapter.json_schema())
    assert [text for text in quoted(good + bad) if is_valid(adapter, text)] == quoted(good)
    assert accepted("schema", schema, quoted(good + bad)) == quoted(good)
    texts = written("schema", schema, walks=100)
    assert len(texts) > 30
    assert [text for text in texts if not is_valid(adapter, text)] == []


def test_uuid2(written):
    assert {uuid.UUID(json.loads(text)).version for text in written("schema", string(format="uuid2"))} == {2}


@pytest.mark.parametrize(("kind", "n_bits"), [(ipaddress.IPv4Network, 32), (ipaddress.IPv6Network, 128)])
def test_networks_have_no_host_bits(accepted, kind, n_bits):
    rng, adapter = random.Random(7), pydantic.TypeAdapter(kind)
    networks = [kind((rng.getrandbits(n_bits), n), strict=False) for n in range(1, min(n_bits, 96) + 1)]
    texts = quoted(f"{net.network_address}/{net.prefixlen - less}" for net in networks for less in (0, 1))
    expected = [text for text in texts if is_valid(adapter, text)]
    assert len(networks) < len(expected) < len(texts)
    assert accepted("schema", string(format=f"ipv{networks[0].version}network"), texts) == expected


LONGEST_HOST = ".".join(["a" * 63] * 3 + ["a" * 61])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        (
            "hostname",
            ["a", "a-1.b--c.org", LONGEST_HOST],
            ["", "-a", "a-", "a..b", "a b", "a" * 64, LONGEST_HOST + "a"],
        ),
        ("email", ["a" * 64 + "@" + "b" * 63 + ".org"], ["a" * 65 + "@b.org", "a@" + "b" * 64 + ".org"]),
        ("json-pointer", ["", "/a~1b/0"], ["a", "/~2"]),
    ],
)
def test_standard_formats(accepted, written, name, good, bad):
    schema = string(format=name)
    validator = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
    assert [text for text in good + bad if validator.is_valid(text)] == good
    assert accepted("schema", schema, quoted(good + bad)) == quoted(good)
    texts = written("schema", schema, walks=100)
    assert len(texts) > 50 and all(validator.is_valid(json.loads(text)) for text in texts)
