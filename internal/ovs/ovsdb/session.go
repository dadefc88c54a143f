package ovsdb

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// session is one connection of a client.
type session struct {
	*Client
	conn     *conn
	endpoint string
	// layouts is set before the monitor is asked for. member belongs to the reader.
	layouts map[string]*layout
	member  *Row
}

type monitorRequest struct {
	Columns []string        `json:"columns,omitzero"`
	Where   json.RawMessage `json:"where"`
}

// session lasts for one connection, and returns why it ended.
func (c *Client) session(ctx context.Context, endpoint string, connected func()) (err error) {
	s := &session{Client: c, endpoint: endpoint}
	s.conn, err = dial(ctx, endpoint, c.opts, s.notification)
	if err != nil {
		return err
	}
	s.conn.start()
	defer func() { err = s.conn.close(err) }()
	ctx = s.conn.ctx

	if err := s.watchMember(); err != nil {
		return err
	}
	var found schema
	if err := s.conn.call(ctx, "get_schema", []any{c.opts.Database}, func(in *json.Decoder) error {
		err := in.Decode(&found)
		s.layouts = c.layouts(found)
		return err
	}); err != nil {
		return err
	}
	conditions, count := c.conditions(found)
	requests := map[string][]monitorRequest{}
	for table, l := range s.layouts {
		requests[table] = []monitorRequest{{Columns: l.columns, Where: conditions[table]}}
	}
	load := func(in *json.Decoder) error { return s.load(in, found, count) }
	if err := s.conn.call(ctx, "monitor_cond", []any{c.opts.Database, c.opts.Database, requests}, load); err != nil {
		return err
	}
	connected()
	// Only now, so that the holder of the lock always has the rows.
	if c.opts.Lock != "" {
		if err := s.conn.call(ctx, "lock", []any{c.opts.Lock}, s.readLock); err != nil {
			return err
		}
	}
	return s.followConditions(found, conditions)
}

// followConditions tells the server of each change of the conditions, until the connection ends.
func (s *session) followConditions(found schema, sent map[string]json.RawMessage) error {
	ctx := s.conn.ctx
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
		if err := s.conn.call(ctx, "monitor_cond_change", []any{s.opts.Database, s.opts.Database, requests}, func(in *json.Decoder) error {
			s.publish(func(*Update) { s.applied = count })
			return skip(in)
		}); err != nil {
			return err
		}
		sent = conditions
	}
}

func (s *session) notification(method string) decode {
	switch method {
	case "update2":
		return s.readUpdate
	case "locked", "stolen":
		return func(in *json.Decoder) error {
			s.setLocked(method == "locked")
			return skip(in)
		}
	}
	return nil
}

func (s *session) readLock(in *json.Decoder) error {
	var reply struct {
		Locked bool `json:"locked"`
	}
	err := in.Decode(&reply)
	s.setLocked(reply.Locked)
	return err
}

// setLocked passes over repeats: the holder is told again whenever a waiter leaves.
func (s *session) setLocked(locked bool) {
	if state := s.State(); state.Connected && state.Locked != locked {
		s.publish(func(*Update) { s.state.Locked = locked })
	}
}

// load replaces the client's rows with a monitor's first contents.
func (s *session) load(in *json.Decoder, found schema, count uint64) error {
	fresh := tables{}
	for table := range s.layouts {
		fresh[table] = map[string]*Row{}
	}
	var changes []Change
	if err := eachChange(in, s.layouts, func(string, string) *Row { return nil }, func(c Change) {
		c.Old = s.Row(c.Table, c.New.UUID)
		if c.Old != nil && c.Old.equal(c.New) {
			c.New = c.Old // so that memory does not double
		} else {
			changes = append(changes, c)
		}
		fresh[c.Table][c.New.UUID] = c.New
	}); err != nil {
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
		u.Changes, u.Reload = append(u.Changes, changes...), true
		s.rows, s.schema, s.applied, s.Client.conn = fresh, found, count, s.conn
		s.state = State{Connected: true, Loaded: true, Endpoint: s.endpoint}
	})
	return nil
}

// readUpdate reads the parameters of update2: the monitor's name, and the changes.
func (s *session) readUpdate(in *json.Decoder) error {
	var monitor string
	err := delimiter(in, '[')
	if err == nil {
		err = in.Decode(&monitor)
	}
	if err == nil && monitor == serverDatabase {
		err = s.readMember(in)
	} else if err == nil {
		err = s.apply(in)
	}
	if err != nil {
		return err
	}
	return delimiter(in, ']')
}

func (s *session) apply(in *json.Decoder) error {
	if !s.State().Connected {
		return errors.New("the server sent changes before the first contents")
	}
	changes, err := readChanges(in, s.layouts, s.Row)
	if err != nil || len(changes) == 0 {
		return err
	}
	s.publish(func(u *Update) {
		for _, c := range changes {
			if c.New == nil {
				delete(s.rows[c.Table], c.Old.UUID)
			} else {
				s.rows[c.Table][c.New.UUID] = c.New
			}
		}
		u.Changes = changes
	})
	return nil
}

// readChanges puts the rows that went first, so that an index by name survives a row's replacement.
func readChanges(in *json.Decoder, layouts map[string]*layout, held func(table, uuid string) *Row) ([]Change, error) {
	var gone, others []Change
	err := eachChange(in, layouts, held, func(c Change) {
		if c.New == nil {
			gone = append(gone, c)
		} else {
			others = append(others, c)
		}
	})
	return append(gone, others...), err
}

// eachChange reads <table-updates2>, and reports what differs from the rows held.
func eachChange(in *json.Decoder, layouts map[string]*layout, held func(table, uuid string) *Row, each func(Change)) error {
	return members(in, func(table string) error {
		l := layouts[table]
		if l == nil {
			return skip(in)
		}
		return members(in, func(uuid string) error {
			var sent struct{ Initial, Insert, Modify wireRow }
			err := in.Decode(&sent)
			c := Change{Table: table, Old: held(table, uuid)}
			switch {
			case err != nil:
			case sent.Initial != nil:
				c.New, err = l.build(uuid, nil, sent.Initial)
			case sent.Insert != nil:
				c.New, err = l.build(uuid, nil, sent.Insert)
			case sent.Modify != nil && c.Old == nil:
				err = fmt.Errorf("the server changed row %s of %s, which it never sent", uuid, table)
			case sent.Modify != nil:
				c.New, err = l.build(c.Old.UUID, c.Old, sent.Modify)
			}
			if err == nil && c.Old != c.New && (c.Old == nil || c.New == nil || !c.Old.equal(c.New)) {
				each(c)
			}
			return err
		})
	})
}
