"""Plans that give capacity back. Making one changes nothing."""
