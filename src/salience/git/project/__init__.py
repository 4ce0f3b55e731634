"""What a project states about itself: its stack, commands, CI checks and contribution rules."""
