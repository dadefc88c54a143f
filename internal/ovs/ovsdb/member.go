package ovsdb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// serverDatabase is where a server describes its databases: see ovsdb-server(5).
const serverDatabase = "_Server"

var memberLayouts = map[string]*layout{"Database": {
	table:   "Database",
	columns: []string{"connected", "leader", "cid", "index"},
	types:   []columnType{{key: typeBoolean}, {key: typeBoolean}, {optional: true}, {optional: true}},
}}

// position is the furthest that the client has seen of a cluster's log.
type position struct {
	cluster string
	index   int64
}

// watchMember ends the connection as soon as the server is unfit: nothing else tells a client so.
func (s *session) watchMember(ctx context.Context) error {
	where, err := json.Marshal([]Clause{Equal("name", Text(s.opts.Database))})
	if err != nil {
		return err
	}
	return s.conn.monitor(ctx, serverDatabase, memberLayouts, map[string]json.RawMessage{"Database": where}, s.readMember, s.readMember)
}

func (s *session) readMember(in *json.Decoder) error {
	changes, err := readChanges(in, memberLayouts, func(string, string) *Row { return s.member })
	if err != nil {
		return err
	}
	for _, change := range changes {
		s.member = change.New
	}
	now := position{s.member.Text("cid"), s.member.Int("index")}
	switch {
	case s.member == nil:
		return fmt.Errorf("the server has no database %s", s.opts.Database)
	case !s.member.Bool("connected"):
		return errors.New("the server is cut off from its cluster")
	case s.opts.LeaderOnly && !s.member.Bool("leader"):
		return errors.New("the server is not the leader")
	case now.cluster == s.position.cluster && now.index < s.position.index:
		return errors.New("the server is behind what has been seen of its cluster")
	}
	s.position = now
	return nil
}
