"""Clients for code hosts. They read and change pull requests, and decide nothing."""
