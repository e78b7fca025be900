import os, time
while __file__.startswith('@SITE@') and not os.path.exists('@TMP@/pid.go'):
    if not os.path.exists('@TMP@/pid'):
        open('@TMP@/pid', "w").write(str(os.getpid()))
    time.sleep(0.05)
