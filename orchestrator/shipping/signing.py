"""Signs a shipped folder's provenance in a DSSE envelope, and verifies that. Keys are PEM files."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error, VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey

from orchestrator.errors import InputError, Location
from orchestrator.formats import shipment
from orchestrator.shipping.findings import Findings

PASSWORD = "ORCHESTRATOR_KEY_PASSWORD"

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_LEAST_RSA_BITS = 2048
_MAKE_ONE = "Make one with `openssl genpkey -algorithm ed25519 -out key.pem`."
_MAKE_PUBLIC = "Give the public key, from `openssl pkey -in key.pem -pubout`."


def signer(path: Path) -> CryptoSigner:
    at = Location(path)
    text = _key_text(path)
    password = os.environ.get(PASSWORD, "").encode() if b"ENCRYPTED" in text else b""
    try:
        key = serialization.load_pem_private_key(text, password or None)
    except TypeError:
        raise InputError("this key is encrypted", f"Put its password in {PASSWORD}.", at) from None
    except (ValueError, UnsupportedAlgorithm):
        if password:
            message = f"this is no private key in PEM format that {PASSWORD} opens"
            raise InputError(message, f"Check the password. Or: {_MAKE_ONE}", at) from None
        raise InputError("this is no private key in PEM format", _MAKE_ONE, at) from None
    return CryptoSigner(key, _usable(key.public_key(), at))


def public_key(path: Path) -> SSlibKey:
    at = Location(path)
    try:
        return _usable(serialization.load_pem_public_key(_key_text(path)), at)
    except (ValueError, UnsupportedAlgorithm):
        raise InputError("this is no public key in PEM format", _MAKE_PUBLIC, at) from None


def _key_text(path: Path) -> bytes:
    """It may be a pipe, so that a CI's secret need not touch the disk."""
    if "-----" in str(path):  # A message would repeat it.
        raise InputError("--key takes the path of a key, and not its text", "Write the key to a file.")
    try:
        with path.open("rb") as file:
            return file.read(1 << 16)
    except OSError as error:
        raise InputError(f"the key cannot be read: {error.strerror}", "Check the path.", Location(path)) from error


def _usable(key: PublicKeyTypes, at: Location) -> SSlibKey:
    """With the scheme that other verifiers assume for such a key."""
    scheme = None
    if isinstance(key, ed25519.Ed25519PublicKey):
        scheme = "ed25519"
    elif isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
        scheme = "ecdsa-sha2-nistp256"
    elif isinstance(key, rsa.RSAPublicKey) and key.key_size >= _LEAST_RSA_BITS:
        scheme = "rsa-pkcs1v15-sha256"
    if not scheme:
        raise InputError(
            f"this key is not Ed25519, ECDSA P-256, or RSA of {_LEAST_RSA_BITS} bits or more", _MAKE_ONE, at
        )
    usable = SSlibKey.from_crypto(key, scheme=scheme)
    usable.keyid = ""  # Each tool derives ids in its own way, and skips a signature that has another's.
    return usable


def envelope(statement: bytes, key: CryptoSigner) -> bytes:
    signed = Envelope(statement, _PAYLOAD_TYPE, {})
    signed.sign(key)
    return json.dumps(signed.to_dict()).encode() + b"\n"


def verify(folder: Path, key: SSlibKey, findings: Findings) -> None:
    """That the key signed the provenance as it is now. `shipment.damage` ties the other files to that."""
    at = Location(folder / shipment.ENVELOPE)
    remedy = "Do not use this folder. Check the key, and ask for the model to be shipped again with --key."
    if not at.file.is_file():
        findings.add("signature", "the folder has no signature", remedy, Location(folder))
        return
    signed = None
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, Error):
        signed = Envelope.from_dict(json.loads(shipment.small_file(at.file)))
    if not signed or signed.payload_type != _PAYLOAD_TYPE:
        findings.add("signature", "the signature is no DSSE envelope of an in-toto statement", remedy, at)
        return
    try:
        signed.verify([key], threshold=1)
    except VerificationError:
        findings.add("signature", "the signature was not made with this key, or is damaged", remedy, at)
        return
    if signed.payload != shipment.small_file(folder / shipment.PROVENANCE):
        findings.add("signature", "the signature is for other files than these", remedy, at)
        return
    findings.verified.append("The provenance was signed with this key.")
