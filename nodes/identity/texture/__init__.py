"""Texture features: LBP, SPMS-LDP and the Radon transform."""
