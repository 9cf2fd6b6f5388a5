"""Files that people bring: hosts, manifests, CPU lists, run times and scenarios."""
