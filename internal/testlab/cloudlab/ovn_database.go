package cloudlab

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
)

// DatabaseOptions adjust a database.
type DatabaseOptions struct {
	// Clustered gives it three Raft members.
	Clustered bool
	// Schema is a file to use in place of the installed one.
	Schema string
	// Args are further arguments for each ovsdb-server, such as "--remote=ptcp:0:127.0.0.1".
	Args []string
}

// Database is the Northbound or the Southbound database.
type Database struct {
	// Name is that of the schema.
	Name    string
	Members []*Member

	ovn *OVN
}

// Member is one ovsdb-server, to stop, start, kill, freeze and thaw.
type Member struct {
	*testlab.Process
	// Endpoint is "unix:...", and File holds the data.
	Endpoint, File string

	db      *Database
	control string
}

// OVNSchema returns the installed schema of "nb" or "sb".
func OVNSchema(short string) string {
	path := "/usr/local/share/ovn/ovn-" + short + ".ovsschema"
	if _, err := os.Stat(path); err != nil {
		return strings.Replace(path, "/local", "", 1)
	}
	return path
}

func (o *OVN) startDatabase(short, name string, opts DatabaseOptions) *Database {
	o.t.Helper()
	d := &Database{Name: name, ovn: o}
	if opts.Schema == "" {
		opts.Schema = OVNSchema(short)
	}
	for i := 0; i == 0 || opts.Clustered && i < 3; i++ {
		base := o.path(fmt.Sprint(short, i))
		m := &Member{Endpoint: "unix:" + base + ".sock", File: base + ".db", db: d, control: base + ".ctl"}
		switch raft := "unix:" + base + ".raft"; {
		case !opts.Clustered:
			o.Run("ovsdb-tool", "create", m.File, opts.Schema)
		case i == 0:
			o.Run("ovsdb-tool", "create-cluster", m.File, opts.Schema, raft)
		default:
			o.Run("ovsdb-tool", "join-cluster", m.File, name, raft, "unix:"+o.path(short+"0.raft"))
		}
		args := append([]string{m.File, "--remote=p" + m.Endpoint, "--unixctl=" + m.control}, opts.Args...)
		m.Process = testlab.NewProcess(o.t, base+".log", daemon(o.env(), "ovsdb-server", args...), func() bool {
			return testlab.Accepts("unix", base+".sock")
		})
		m.Start()
		if opts.Clustered {
			testlab.Eventually(o.t, "a member to join "+name, func() bool { return m.says("Status: cluster member") })
		}
		d.Members = append(d.Members, m)
	}
	return d
}

// Endpoints returns those of all members.
func (d *Database) Endpoints() []string {
	var endpoints []string
	for _, m := range d.Members {
		endpoints = append(endpoints, m.Endpoint)
	}
	return endpoints
}

// Remote returns the endpoints as an option's value.
func (d *Database) Remote() string { return strings.Join(d.Endpoints(), ",") }

// Leader waits until a member leads, and returns it.
func (d *Database) Leader() *Member {
	d.ovn.t.Helper()
	leader := d.Members[0]
	testlab.Eventually(d.ovn.t, "a leader of "+d.Name, func() bool {
		for _, leader = range d.Members {
			if len(d.Members) == 1 || leader.says("Role: leader") {
				return true
			}
		}
		return false
	})
	return leader
}

// MoveLeader makes the leader step down, with its connections open, and returns the next.
func (d *Database) MoveLeader() *Member {
	d.ovn.t.Helper()
	old := d.Leader()
	next := old
	testlab.Eventually(d.ovn.t, "another leader of "+d.Name, func() bool {
		next = d.Leader()
		if next == old {
			old.Appctl("cluster/failure-test", "transfer-leadership")
			next = d.Leader()
		}
		return next != old
	})
	return next
}

func (m *Member) says(line string) bool {
	status, err := m.db.ovn.Try("ovs-appctl", "--timeout=2", "-t", m.control, "cluster/status", m.db.Name)
	return err == nil && strings.Contains(status, line)
}

// Appctl sends the server a command.
func (m *Member) Appctl(args ...string) string {
	m.db.ovn.t.Helper()
	return m.db.ovn.Run("ovs-appctl", append([]string{"-t", m.control}, args...)...)
}

var listening = regexp.MustCompile(`listening on port (\d+)`)

// Port returns the port that the server last chose for a remote such as "ptcp:0:127.0.0.1".
func (m *Member) Port() string {
	m.db.ovn.t.Helper()
	var found [][]string
	testlab.Eventually(m.db.ovn.t, "the server to listen on a port", func() bool {
		found = listening.FindAllStringSubmatch(m.Log(), -1)
		return found != nil
	})
	return found[len(found)-1][1]
}
