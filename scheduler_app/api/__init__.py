"""Nomad's `/v1` API, and the sockets that agents dial."""
