"""The web pages of `entire console`. They show and call what the commands do, and hold no rule of their own."""
