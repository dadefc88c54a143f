package ovsdb

import (
	"bytes"
	"context"
	"encoding/json"
	"time"
)

// maxDial keeps a member whose host is gone from holding up the others.
const maxDial = 10 * time.Second

// session is one connection of a client.
type session struct {
	*Client
	conn     *Conn
	endpoint string
	// layouts is set before the monitor is asked for. member belongs to the reader.
	layouts map[string]*layout
	member  *Row
}

// session lasts for one connection, and returns why it ended.
func (c *Client) session(ctx context.Context, endpoint string, connected func()) error {
	conn, err := Dial(ctx, endpoint, ConnOptions{
		Database: c.opts.Database, TLS: c.opts.TLS,
		DialTimeout: min(c.opts.Timeout, maxDial), WriteTimeout: c.opts.Timeout,
		// A server that leaves a request unanswered is of no more use, and another member may be.
		CallTimeout: c.opts.Timeout,
		Probe:       c.opts.Probe, ProbeTimeout: c.opts.Probe,
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	s := &session{Client: c, conn: conn, endpoint: endpoint}
	conn.fail(s.follow(conn.ctx, connected))
	return conn.Err()
}

func (s *session) follow(ctx context.Context, connected func()) error {
	if err := s.watchMember(ctx); err != nil {
		return err
	}
	found, err := s.conn.schema(ctx)
	if err != nil {
		return err
	}
	s.layouts = s.watchedLayouts(found)
	conditions, count := s.conditions(found)
	load := func(in *json.Decoder) error { return s.load(in, found, count) }
	if err := s.conn.monitor(ctx, s.opts.Database, s.layouts, conditions, load, s.apply); err != nil {
		return err
	}
	connected()
	// Only now, so that the holder of the lock always has the rows.
	if s.opts.Lock != "" {
		if err := s.conn.Lock(ctx, s.opts.Lock, s.setLocked); err != nil {
			return err
		}
	}
	return s.followConditions(ctx, found, conditions)
}

// followConditions tells the server of each change of the conditions, until the connection ends.
func (s *session) followConditions(ctx context.Context, found schema, sent map[string]json.RawMessage) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.rewatch:
		}
		conditions, count := s.conditions(found)
		requests := map[string][]monitorRequest{}
		for table, where := range conditions {
			if !bytes.Equal(where, sent[table]) {
				requests[table] = []monitorRequest{{Where: where}}
			}
		}
		// The server sends the rows that come and go before it answers.
		err := s.conn.call(ctx, "monitor_cond_change", []any{s.opts.Database, s.opts.Database, requests}, func(in *json.Decoder) error {
			s.publish(func(*Update) { s.applied = count })
			return skip(in)
		})
		if err != nil {
			return err
		}
		sent = conditions
	}
}

// setLocked passes over repeats: the holder is told again whenever a waiter leaves.
func (s *session) setLocked(locked bool) {
	if state := s.State(); state.Connected && state.Locked != locked {
		s.publish(func(*Update) { s.state.Locked = locked })
	}
}

// load replaces the client's rows with a monitor's first contents.
func (s *session) load(in *json.Decoder, found schema, count uint64) error {
	fresh := newTables(s.layouts)
	var changes []Change
	err := eachChange(in, s.layouts, tables{}.row, func(c Change) {
		c.Old = s.Row(c.Table, c.New.UUID)
		if c.Old != nil && c.Old.equal(c.New) {
			c.New = c.Old // so that memory does not double
		} else {
			changes = append(changes, c)
		}
		fresh[c.Table][c.New.UUID] = c.New
	})
	if err != nil {
		return err
	}
	s.publish(func(u *Update) {
		for table, rows := range s.rows {
			for uuid, old := range rows {
				if fresh[table][uuid] == nil {
					u.Changes = append(u.Changes, Change{Table: table, Old: old})
				}
			}
		}
		u.Changes = append(u.Changes, changes...)
		u.Reload = true
		s.rows = fresh
		s.schema = found
		s.applied = count
		s.Client.conn = s.conn
		s.state = State{Connected: true, Loaded: true, Endpoint: s.endpoint}
	})
	return nil
}

func (s *session) apply(in *json.Decoder) error {
	if !s.State().Connected {
		return errEarlyUpdate
	}
	changes, err := readChanges(in, s.layouts, s.Row)
	if err != nil || len(changes) == 0 {
		return err
	}
	s.publish(func(u *Update) {
		s.rows.apply(changes)
		u.Changes = changes
	})
	return nil
}
