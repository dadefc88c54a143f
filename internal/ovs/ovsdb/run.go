package ovsdb

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/base/backoff"
)

const (
	firstRetry = 50 * time.Millisecond
	// reconnectMax is what Open vSwitch's own clients pause for at most. A longer pause would prolong an outage.
	reconnectMax = 8 * time.Second
	// steady is the age from which a connection's loss is not one more failure in a row.
	steady = 5 * time.Second
	// staleLimit is for how long members that are behind are passed over. If no better has turned up by then,
	// the cluster has been restored from a backup.
	staleLimit = time.Minute
)

// Run connects, and reconnects, until ctx ends. It is called once.
func (c *Client) Run(ctx context.Context) {
	c.mu.Lock()
	c.started = true
	c.mu.Unlock()
	endpoints := c.opts.Endpoints
	if len(endpoints) == 0 {
		endpoints = []string{""}
	}
	var (
		outage  bool // one has been logged
		rounds  int
		reasons []string // one for each attempt of this round
		lost    = time.Now()
	)
	for next := rand.IntN(len(endpoints)); ; next++ {
		endpoint := endpoints[next%len(endpoints)]
		log := c.opts.Log.WithField("endpoint", endpoint)
		var since time.Time
		err := c.session(ctx, endpoint, func() {
			log.Info("connected to the database")
			outage = false
			since = time.Now()
		})
		if !since.IsZero() {
			lost = time.Now()
			reasons = nil
			if time.Since(since) > steady {
				rounds = 0
			}
		}
		reasons = append(reasons, endpoint+": "+err.Error())
		roundOver := len(reasons) == len(endpoints)
		err = c.disconnected(errors.New(strings.Join(reasons, "; ")))
		if state := c.State(); state.Connected || roundOver && state.Err.Error() != err.Error() {
			c.publish(func(*Update) {
				c.conn = nil
				c.state = State{Loaded: c.state.Loaded, Err: err}
			})
		}
		if ctx.Err() != nil {
			return
		}
		if !outage && (roundOver || !since.IsZero()) {
			outage = true
			c.opts.Log.WithError(err).Warn("no connection to the database; retrying")
		}
		if !roundOver {
			continue
		}
		if time.Since(lost) > staleLimit {
			c.position = position{}
		}
		rounds++
		reasons = nil
		pause := c.pause(rounds)
		if !(backoff.Policy{First: pause, Max: pause}).Sleep(ctx, 1) {
			return
		}
	}
}

// pause is partly random: hosts that lost a server together must not come back together.
func (c *Client) pause(rounds int) time.Duration {
	policy := backoff.Policy{First: firstRetry, Max: c.opts.RetryMax}
	if c.State().Loaded {
		policy.Max = min(policy.Max, reconnectMax)
	}
	pause := policy.After(rounds)
	return pause/2 + rand.N(pause/2+1)
}

func (c *Client) disconnected(why error) error {
	return fmt.Errorf("%w to %s: %w", ErrDisconnected, c.opts.Database, why)
}
