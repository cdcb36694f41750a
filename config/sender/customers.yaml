# Many customers in one process. Each starts from the settings at the top, and has a queue of its own.
broker: amqp://feed@broker.example.org/
exchange: xs_feed
base_dir: /var/www/pump

feeds:
  - name: airport                 # names its queue and its state
    destination: sftp://ops@sftp.example.org/
    subtopic: radar.#
    file_age_max: 2h              # after an outage, older ones are dropped
    mirror: false
    directory: incoming           # beneath the login directory
  - name: archive
    destination: file:/mnt/archive
    events: create,modify         # nothing is removed there
