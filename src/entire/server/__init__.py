"""Sign-up and the only round loop, with the rules by which updates are drawn and combined."""
