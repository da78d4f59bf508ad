"""The only code that touches a framework. `interface` says what the rest may ask of one."""
