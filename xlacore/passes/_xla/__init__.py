def xla_fixes():
    return ()
