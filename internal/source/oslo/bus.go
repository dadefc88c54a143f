// Package oslo speaks oslo.messaging's RPC over RabbitMQ: calls, casts, fanouts and serving.
//
// A Bus holds one connection. Whatever goes wrong with it, or with one of its channels, consumers or
// queues, the cure is the same: connect again and declare everything again. Messages may be lost
// meanwhile, so the user is told each time. All methods but Serve are safe for concurrent use.
package oslo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

// stableAfter is how long a connection must last for the back-off to start afresh.
const stableAfter = 10 * time.Second

// dropLogsPerMinute keeps a flood of bad messages from filling the log.
const dropLogsPerMinute = 20

// Bus is a connection to the message bus that mends itself.
type Bus struct {
	log      *logrus.Entry
	opts     config.Rabbit
	host     string
	exchange string
	ping     bool
	brokers  []broker
	vhost    string

	replyQueue, fanoutQueue string
	// stableNames is true if the next run's queues have the same names.
	stableNames bool
	topics      []*topic
	joins       chan joining
	// connectedBefore belongs to Run.
	connectedBefore bool
	// queuesStuck has the next connection make the transient queues anew.
	queuesStuck atomic.Bool
	// answering holds a token for each call that is being served.
	answering chan struct{}
	// workers counts the goroutines that outlive a connection.
	workers sync.WaitGroup

	session   atomic.Pointer[session]
	listeners listeners
	metrics   *metrics
	// withheld is nil unless this is a dry run.
	withheld *withheld
	// parent is set in a Bus that Listen has made. It has no connection or reply queue of its own.
	parent *Bus

	dropped  atomic.Uint64
	dropLogs *rate.Limiter
}

// New checks the settings. It connects to nothing.
func New(cfg *config.Config, log *logrus.Entry) (*Bus, error) {
	brokers, vhost, err := parseURL(cfg.RPC.TransportURL)
	if err != nil {
		return nil, err
	}
	if err := checkOptions(cfg.Rabbit); err != nil {
		return nil, err
	}
	suffix := newID()
	stableNames := cfg.Rabbit.UseQueueManager && !cfg.DryRun
	if stableNames {
		// oslo.messaging counts from 1, so these never clash with a Python process of the same name.
		suffix = cfg.Rabbit.Hostname + ":" + cfg.Rabbit.ProcessName + ":0"
	}
	b := &Bus{
		log:      log,
		opts:     cfg.Rabbit,
		host:     cfg.Host,
		exchange: cfg.RPC.ControlExchange,
		ping:     cfg.RPC.PingEnabled,
		brokers:  brokers,
		vhost:    vhost,
		// Deployers' broker policies pick out transient queues by "reply_" and "_fanout_".
		replyQueue:  "reply_" + suffix,
		fanoutQueue: "l2agent_fanout_" + suffix,
		stableNames: stableNames,
		answering:   make(chan struct{}, maxAnswering),
		joins:       make(chan joining),
		metrics:     newMetrics(),
		dropLogs:    rate.NewLimiter(rate.Every(time.Minute/dropLogsPerMinute), dropLogsPerMinute),
	}
	if cfg.DryRun {
		b.withheld = &withheld{methods: set.Of[string]()}
	}
	b.shuffle()
	return b, nil
}

func checkOptions(o config.Rabbit) error {
	switch {
	case o.HAQueues && (o.QuorumQueue || o.TransientQuorumQueue):
		return errors.New("[oslo_messaging_rabbit] rabbit_ha_queues cannot be combined with quorum queues; turn one off")
	case o.StreamFanout && !o.TransientQuorumQueue:
		return errors.New("[oslo_messaging_rabbit] rabbit_stream_fanout needs rabbit_transient_quorum_queue; set both as on the server")
	}
	if _, err := authentication(o.LoginMethod, broker{}); err != nil {
		return err
	}
	_, err := tlsConfig(o, "")
	return err
}

func (b *Bus) shuffle() {
	rand.Shuffle(len(b.brokers), func(i, j int) { b.brokers[i], b.brokers[j] = b.brokers[j], b.brokers[i] })
}

// Run keeps the connection up until ctx ends, and then deletes the Bus's own queues.
//
// It calls link with nil when every queue is being consumed, and with the reason when that has ended
// or an attempt has failed. Messages may have been lost before each call with nil. link must not block.
func (b *Bus) Run(ctx context.Context, link func(error)) {
	defer b.workers.Wait()
	for _, t := range b.topics {
		b.workers.Go(func() { b.handleCasts(ctx, t) })
	}
	for round := 0; ; round++ {
		lasted := b.tryBrokers(ctx, link)
		if lasted > stableAfter {
			round = 0
		}
		if !sleep(ctx, b.pause(round, lasted > 0)) {
			return
		}
	}
}

// tryBrokers uses the first broker that works for as long as it does, and returns how long that was.
func (b *Bus) tryBrokers(ctx context.Context, link func(error)) (lasted time.Duration) {
	for range b.brokers {
		to := b.brokers[0]
		b.brokers = append(b.brokers[1:], to)
		log := b.log.WithField("broker", to.String())

		s, err := b.connect(ctx, to)
		if err == nil {
			began := time.Now()
			log.Info("connected to the message bus")
			b.connectedBefore = true
			b.metrics.connections.Inc()
			b.session.Store(s)
			b.listeners.connected.Send()
			link(nil)
			err = s.wait(ctx)
			b.session.Store(nil)
			lasted = time.Since(began)
		}
		if ctx.Err() != nil {
			return lasted
		}
		log.WithError(err).Warn("message bus unavailable")
		link(fmt.Errorf("broker %s: %w", to, err))
		if lasted > 0 {
			break
		}
	}
	if b.opts.FailoverStrategy == "shuffle" {
		b.shuffle()
	}
	return lasted
}

// pause returns the wait after a round of attempts. It is spread, so that hosts which lost the same
// broker do not return together.
func (b *Bus) pause(round int, lost bool) time.Duration {
	o := b.opts
	wait := min(o.RetryInterval+time.Duration(round)*o.RetryBackoff, o.IntervalMax)
	if lost && round == 0 {
		wait = o.ReconnectDelay
	}
	wait = Jitter(max(wait, 10*time.Millisecond))
	if lost && o.ReconnectSplay > 0 {
		wait += rand.N(o.ReconnectSplay)
	}
	return wait
}

// Jitter returns a time between half of d and one and a half times d.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d+1) }

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Drop logs and counts a message, or a part of one, that cannot be used.
func (b *Bus) Drop(origin string, reason error) {
	if b.parent != nil {
		b.parent.Drop(origin, reason)
		return
	}
	dropped := b.dropped.Add(1)
	if b.dropLogs.Allow() {
		b.log.WithFields(logrus.Fields{
			"origin": origin, "dropped": dropped, logrus.ErrorKey: fmt.Sprintf("%.500s", reason),
		}).Warn("message dropped")
	}
}

// Dropped counts the calls of Drop, the Bus's own among them.
func (b *Bus) Dropped() uint64 { return b.dropped.Load() }
