"""RabbitMQ, through AMQP 0-9-1."""
