"""Why a client, be it the CLI or an agent, could not agree on TLS with its server."""

import ssl

_NOT_YET_VALID, _EXPIRED, _OTHER_HOST, _OTHER_ADDRESS = 9, 10, 62, 64  # OpenSSL's codes.


def problem(error: BaseException | None) -> str:
    """Empty if neither the error nor what caused it is a mismatch that someone has to mend."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}. {_advice(error.verify_code)}"
    if getattr(error, "reason", "") in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS. Use http://, or start it with --tls-cert and --tls-key"
    return ""


def _advice(code: int) -> str:
    if code in (_OTHER_HOST, _OTHER_ADDRESS):
        return "Use an address that the certificate names"
    if code in (_NOT_YET_VALID, _EXPIRED):
        return "Renew it, or check this machine's clock"
    return "Give the certificate of the authority that signed it, in CORRAL_CACERT or with --ca-cert"
