# The stage after decode.yaml. Run it on as many hosts as mount /spool: each file is taken by one of them.
watch: [/spool/decoded]
rescan: 5s                        # a network mount gives no notice of what other hosts write
workers: 2
steps:
  - name: publish                 # with no `files`, it gets every file
    run: /opt/bin/publish
    retries: 10
    retry_delay: 1m
  - name: compact
    files: ['']                   # matches no file; queue it with `sr_work add publish compact days=30`
    run: /opt/bin/compact         # reads $SR_PARAM_days
    params: {days: 7}
    resource: EXCLUSIVE           # nothing else in this worker runs meanwhile
move_to: /spool/published
