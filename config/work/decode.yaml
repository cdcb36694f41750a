# Unpack each archive that arrives, make a preview of it, and pass it on to the next stage (publish.yaml).
watch: [/spool/incoming]
workers: 4
steps:
  - name: unpack
    files: ['.*\.tar\.gz']        # matched against the whole base name
    run: /opt/bin/unpack --strict # no shell; the file's path is added as the last argument
    timeout: 10m
    email: ops@example.org        # when it has failed for the last time
  - name: preview
    after: unpack
    task: imaging:thumbnail       # thumbnail(path, width=500), from imaging.py beside this file
    params: {width: 500}
    resource: catalogue           # one at a time, in order
move_to: /spool/decoded
failed_to: /spool/rejected
smtp: smtps://alerts@mail.example.org   # its password goes in credentials.conf
