"""`antiphon chat`: a transcript in the terminal's own scrollback, with an editor beneath it."""
