"""The reasoner for RAVEN's kind of puzzle. It names the rules, and checks a model's answer."""
