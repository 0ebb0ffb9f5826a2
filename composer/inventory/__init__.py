"""Match the sources' packages against the recipes, to find each component's candidates."""
