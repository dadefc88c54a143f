package oslo

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// LossMethod is cast to an endpoint with Keep in the place of fanouts that may have been lost.
const LossMethod = "l2agent_fanouts_lost"

// keepFor is how long a kept queue outlives its last reader.
const keepFor = 7 * 24 * time.Hour

func keptQueueName(topic, host string) string { return "l2agent_kept." + topic + "." + host }

// keptQueue is a quorum queue whatever the options say: a classic one loses messages unnoticed while its node is down.
func keptQueue(name string) queue {
	return queue{name: name, durable: true, args: amqp.Table{
		"x-queue-type": "quorum",
		"x-expires":    keepFor.Milliseconds(),
		// Otherwise a dead connection, which the broker still believes in, would hold some casts and give them back out of order.
		"x-single-active-consumer": true,
		// RabbitMQ 4 would drop a cast that is unhandled at 20 reconnections.
		"x-delivery-limit": int64(1 << 30),
	}}
}

// subscribeKept reads a topic's fanouts from a queue that outlives the agent.
//
// The queue's binding goes with the topic's exchange, which the next client makes anew. So the queue is also bound to an
// exchange of its own name that is just as short-lived: while that exists, the binding has lasted.
func (d *declarer) subscribeKept(t *topic) error {
	name := keptQueueName(t.Topic, d.bus.host)
	durable := d.bus.opts.TransientQuorumQueue
	if _, err := d.queue(keptQueue(name)); err != nil {
		return err
	}
	err := d.do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp.ExchangeFanout, durable, true, false, false, nil)
	})
	if refused(err, amqp.NotFound) {
		err = d.markLoss(name, t)
	}
	if err != nil {
		return fmt.Errorf("queue %s: %w", name, err)
	}
	if err := d.bindFanout(name, t); err != nil {
		return err
	}
	if err := d.exchange(name, amqp.ExchangeFanout, durable, true); err != nil {
		return err
	}
	if err := d.bind(name, "", name); err != nil {
		return err
	}
	return d.consume(name, amqp.Table{}, func(msg *amqp.Delivery) { d.dispatch(t, msg, true) })
}

// markLoss puts the news into the queue itself, where it keeps its place among the casts and outlasts a crash.
func (d *declarer) markLoss(name string, t *topic) error {
	id := newID()
	msg, err := publishing(id, adminRequest{request: request{Method: LossMethod, Version: t.Version, Namespace: t.Namespace, UniqueID: id}})
	if err != nil {
		return err
	}
	return d.publish(d.ctx, "", name, true, msg)
}
