package oslo

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// resumeTimeout is how long a stream may take to repeat the last message read from it.
const resumeTimeout = 5 * time.Second

// queue describes a queue. Those shared with Python processes must be declared exactly as they do.
type queue struct {
	name                string
	durable, autoDelete bool
	args                amqp.Table
}

func (b *Bus) queueArguments(quorum bool) amqp.Table {
	args := amqp.Table{}
	if b.opts.HAQueues {
		args["x-ha-policy"] = "all"
	}
	if !quorum {
		return args
	}
	args["x-queue-type"] = "quorum"
	for key, value := range map[string]int{
		"x-delivery-limit":       b.opts.QuorumDeliveryLimit,
		"x-max-in-memory-length": b.opts.QuorumMaxMemoryLength,
		"x-max-in-memory-bytes":  b.opts.QuorumMaxMemoryBytes,
	} {
		if value > 0 {
			args[key] = int64(value)
		}
	}
	return args
}

func (b *Bus) durable() bool { return b.opts.DurableQueues || b.opts.QuorumQueue }

func (b *Bus) topicQueue(name string) queue {
	return queue{name: name, durable: b.durable(), autoDelete: b.opts.AutoDelete, args: b.queueArguments(b.opts.QuorumQueue)}
}

func (b *Bus) transientQueue(name string) queue {
	q := queue{name: name, durable: b.opts.TransientQuorumQueue, args: b.queueArguments(b.opts.TransientQuorumQueue)}
	if ttl := b.opts.TransientQueuesTTL; ttl > 0 {
		q.args["x-expires"] = ttl.Milliseconds()
	}
	return q
}

func (b *Bus) streamQueue(name string) queue {
	q := queue{name: name, durable: true, args: amqp.Table{"x-queue-type": "stream"}}
	if ttl := b.opts.TransientQueuesTTL; ttl > 0 {
		q.args["x-max-age"] = fmt.Sprintf("%ds", ttl/time.Second)
	}
	return q
}

const fanoutSuffix = "_fanout"

func fanoutExchange(topic string) string { return topic + fanoutSuffix }

// declarer declares things on a channel of its own, because a refusal closes the channel.
type declarer struct {
	*session
	ch *amqp.Channel
}

func (d *declarer) do(f func(*amqp.Channel) error) (err error) {
	if d.ch == nil || d.ch.IsClosed() {
		d.ch, err = d.conn.Channel()
		if err != nil {
			return err
		}
	}
	return f(d.ch)
}

func (d *declarer) close() {
	if d.ch != nil {
		_ = d.ch.Close()
	}
}

func refused(err error, code int) bool {
	var e *amqp.Error
	return errors.As(err, &e) && e.Code == code
}

// differs reports, with a warning, whether something exists with other settings than ours. It is then
// used as it is: clouds are in that state while they move from one type of queue to another.
func (d *declarer) differs(err error) bool {
	if !refused(err, amqp.PreconditionFailed) {
		return false
	}
	d.bus.log.WithError(err).Warn("the broker disagrees with [oslo_messaging_rabbit]; set its options as on the server")
	return true
}

func (d *declarer) exchange(name, kind string, durable, autoDelete bool) error {
	err := d.do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, kind, durable, autoDelete, false, false, nil)
	})
	if err != nil && !d.differs(err) {
		return fmt.Errorf("exchange %s: %w", name, err)
	}
	return nil
}

func (d *declarer) fanoutExchange(topic string) error {
	return d.exchange(fanoutExchange(topic), amqp.ExchangeFanout, d.bus.opts.TransientQuorumQueue, true)
}

func (d *declarer) queue(q queue) (state amqp.Queue, err error) {
	err = d.do(func(ch *amqp.Channel) (err error) {
		state, err = ch.QueueDeclare(q.name, q.durable, q.autoDelete, false, false, q.args)
		return err
	})
	if d.differs(err) {
		err = d.do(func(ch *amqp.Channel) (err error) {
			state, err = ch.QueueDeclarePassive(q.name, q.durable, q.autoDelete, false, false, nil)
			return err
		})
	}
	if err != nil {
		return state, fmt.Errorf("queue %s: %w", q.name, err)
	}
	return state, nil
}

func (d *declarer) delete(name string) error {
	return d.do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// cancelPause lets the broker see that a deleted queue is gone. If it finds one of that name, it moves the old consumers there.
const cancelPause = 500 * time.Millisecond

// privateQueue declares a queue that only this host reads.
func (d *declarer) privateQueue(q queue, transient bool) error {
	state, err := d.queue(q)
	// "Not found" means that the queue is stuck on a dead node. A consumer that is there already is
	// our last connection, which the broker still believes in and would give half of the messages.
	hasOldConsumer := d.bus.connectedBefore && state.Consumers > 0
	if refused(err, amqp.NotFound) || transient && (hasOldConsumer || d.bus.queuesStuck.Load()) {
		if err := d.delete(q.name); err != nil {
			return fmt.Errorf("queue %s: %w", q.name, err)
		}
		if state.Consumers > 0 {
			sleep(d.ctx, cancelPause)
		}
		_, err = d.queue(q)
		return err
	}
	if err != nil || d.bus.connectedBefore {
		return err
	}
	// What piled up before the start tells of a past that later fanouts, which were lost, have undone.
	return d.do(func(ch *amqp.Channel) error {
		_, err := ch.QueuePurge(q.name, false)
		return err
	})
}

func (d *declarer) bind(name, key, exchange string) error {
	return d.do(func(ch *amqp.Channel) error { return ch.QueueBind(name, key, exchange, false, nil) })
}

// subscribe declares and consumes everything.
func (s *session) subscribe() error {
	b, d := s.bus, &declarer{session: s}
	defer d.close()
	if b.parent == nil {
		if err := d.privateQueue(b.transientQueue(b.replyQueue), true); err != nil {
			return err
		}
		if err := s.consume(b.replyQueue, nil, s.takeReply); err != nil {
			return err
		}
	}
	return d.subscribeTopics(b.topics...)
}

func (d *declarer) subscribeTopics(topics ...*topic) error {
	b := d.bus
	if b.withheld != nil {
		return nil // A host's queues are the running agent's.
	}
	if err := d.exchange(b.exchange, amqp.ExchangeTopic, b.durable(), b.opts.AutoDelete); err != nil {
		return err
	}
	var fanouts []*topic
	for _, t := range topics {
		if err := d.subscribeTopic(t); err != nil {
			return err
		}
		if t.Keep {
			if err := d.subscribeKept(t); err != nil {
				return err
			}
		} else if t.Queues&Fanout != 0 {
			fanouts = append(fanouts, t)
		}
	}
	if !b.opts.StreamFanout {
		return d.subscribeFanouts(fanouts)
	}
	for _, t := range fanouts {
		if err := d.subscribeStream(t); err != nil {
			return err
		}
	}
	return nil
}

func (d *declarer) subscribeTopic(t *topic) error {
	b := d.bus
	listen := func(name string) error {
		if err := d.bind(name, name, b.exchange); err != nil {
			return err
		}
		return d.consume(name, nil, func(msg *amqp.Delivery) { d.dispatch(t, msg, false) })
	}
	if t.Queues&Shared != 0 {
		if _, err := d.queue(b.topicQueue(t.Topic)); err != nil {
			return err
		}
		if err := listen(t.Topic); err != nil {
			return err
		}
	}
	if t.Queues&Host == 0 {
		return nil
	}
	name := t.Topic + "." + b.host
	if err := d.privateQueue(b.topicQueue(name), false); err != nil {
		return err
	}
	return listen(name)
}

// subscribeFanouts binds one queue to the exchanges of all the topics: queues are what a broker pays for.
func (d *declarer) subscribeFanouts(topics []*topic) error {
	name := d.bus.fanoutQueue
	first := len(topics) > 0 && !d.readsFanouts
	if first {
		if err := d.privateQueue(d.bus.transientQueue(name), true); err != nil {
			return err
		}
	}
	for _, t := range topics {
		if err := d.bindFanout(name, t); err != nil {
			return err
		}
	}
	if !first {
		return nil
	}
	d.readsFanouts = true
	return d.consume(name, nil, func(msg *amqp.Delivery) {
		// A queue with a stable name may still be bound to topics of an earlier run.
		if t := d.bus.fanoutTopic(msg.Exchange); t != nil {
			d.dispatch(t, msg, true)
		}
	})
}

func (d *declarer) bindFanout(name string, t *topic) (err error) {
	// The exchange deletes itself with its last binding, which may go between the two steps.
	for range 3 {
		err = d.fanoutExchange(t.Topic)
		if err != nil {
			return err
		}
		err = d.bind(name, t.Topic, fanoutExchange(t.Topic))
		if !refused(err, amqp.NotFound) {
			break
		}
	}
	return err
}

// subscribeStream reads the stream that all listeners of a topic share, from where the last session stopped.
func (d *declarer) subscribeStream(t *topic) error {
	name := fanoutExchange(t.Topic)
	if _, err := d.queue(d.bus.streamQueue(name)); err != nil {
		return err
	}
	if err := d.bindFanout(name, t); err != nil {
		return err
	}
	args := amqp.Table{}
	heard := make(chan struct{}, 1)
	switch offset := t.offset.Load(); {
	case offset >= 0:
		// Ask for the last message again; it is dropped as a repeat. A stream that was made anew has
		// not reached that offset, and would silently withhold everything until it has.
		args["x-stream-offset"] = offset
		d.workers.Go(func() {
			if sleep(d.ctx, resumeTimeout) && len(heard) == 0 {
				t.offset.Store(-1)
				d.fail(fmt.Errorf("stream %s has started over", name))
			}
		})
	case t.since.IsZero():
		args["x-stream-offset"] = "next"
		t.since = time.Now()
	default:
		args["x-stream-offset"] = t.since
	}
	return d.consume(name, args, func(msg *amqp.Delivery) {
		if len(heard) == 0 {
			heard <- struct{}{}
		}
		taken := d.dispatch(t, msg, true)
		if offset, ok := msg.Headers["x-stream-offset"].(int64); ok && taken {
			t.offset.Store(offset)
		}
	})
}

// consume passes a queue's messages to take. The session fails if the consumer ends.
func (s *session) consume(name string, args amqp.Table, take func(*amqp.Delivery)) error {
	if args == nil && s.bus.opts.CancelOnFailover {
		args = amqp.Table{"x-cancel-on-ha-failover": true}
	}
	deliveries, err := s.in.Consume(name, name, false, false, false, false, args)
	if err != nil {
		return fmt.Errorf("queue %s: %w", name, err)
	}
	s.workers.Go(func() {
		for msg := range deliveries {
			if s.ctx.Err() == nil {
				take(&msg)
				s.ack(&msg)
			}
		}
		if !s.conn.IsClosed() && !s.stopping.Load() {
			s.fail(fmt.Errorf("the broker stopped delivering from queue %s", name))
		}
	})
	return nil
}

func (s *session) ack(msg *amqp.Delivery) {
	s.sending.RLock()
	defer s.sending.RUnlock()
	if s.ctx.Err() == nil {
		_ = msg.Ack(false) // a failure also ends the deliveries
	}
}

func (s *session) deleteOwnQueues() {
	s.stopping.Store(true)
	d := &declarer{session: s}
	names := append(s.bus.listeners.fanoutQueues(), s.bus.fanoutQueue)
	// A server that misses a reply queue drops all replies to that name for a minute, and so would the next run's.
	if !s.bus.stableNames {
		names = append(names, s.bus.replyQueue)
	}
	for _, name := range names {
		if err := d.delete(name); err != nil {
			s.bus.log.WithError(err).WithField("queue", name).Warn("queue left on the broker")
		}
	}
}
