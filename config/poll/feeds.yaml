# Many polls in one process. Each starts from the settings at the top, and fails alone.
broker: amqp://feed@broker.example.org/
sleep: 5m
reject: '.*\.tmp$'                # comes before each feed's own rules

feeds:
  - name: radar                   # names its state, so renaming a feed starts it afresh
    destination: sftp://ops@sftp.example.org
    sleep: 30s
    directory: /radar
    accept: '.*\.h5$'
  - name: buoys
    destination: https://data.example.org/buoys/
    post_exchange_suffix: buoys   # announces on xs_feed_buoys
    accept: '.*\.csv$'
