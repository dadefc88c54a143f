package config

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// OVN holds [ovn], and agent_down_time.
type OVN struct {
	Northbound, Southbound OVNDatabase
	// Timeout bounds a connection's first contents, and each transaction.
	Timeout          time.Duration
	RetryMaxInterval time.Duration
	// ProbeInterval is zero for no probes.
	ProbeInterval time.Duration
	AgentDownTime time.Duration
}

// OVNDatabase says how to reach one of OVN's databases.
type OVNDatabase struct {
	// Endpoints holds unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT for each member of the cluster.
	Endpoints                       []string
	PrivateKey, Certificate, CACert string

	// prefix starts the names of the options.
	prefix string
}

func (d OVNDatabase) usesTLS() bool {
	return slices.ContainsFunc(d.Endpoints, func(e string) bool { return strings.HasPrefix(e, "ssl:") })
}

// agentDownTimeOption belongs to [DEFAULT].
func agentDownTimeOption(o *OVN, help string) []*option {
	return []*option{opt("agent_down_time", duration(&o.AgentDownTime, time.Millisecond, 0), "75", help)}
}

// ovnOptions are those of [ovn].
func ovnOptions(o *OVN) []*option {
	return slices.Concat(
		databaseOptions(&o.Northbound, "ovn_nb_", "Northbound", "6641"),
		databaseOptions(&o.Southbound, "ovn_sb_", "Southbound", "6642"),
		[]*option{
			opt("ovsdb_connection_timeout", timeout(&o.Timeout), "180", "How long a request to either database may take."),
			opt("ovsdb_retry_max_interval", timeout(&o.RetryMaxInterval), "180", "The longest pause between attempts at the first connection. After a lost one it is at most 8 s."),
			opt("ovsdb_probe_interval", parsed("milliseconds", &o.ProbeInterval, parseMilliseconds).orDefault(), "60000",
				"The silence after which the server is probed. After as much again without an answer, the connection counts as lost. 0 for never; any other value counts as at least 1000."),
		},
		ignored("It sets the log level of a Python library; use `debug`.", "ovsdb_log_level"),
	)
}

func databaseOptions(d *OVNDatabase, prefix, name, port string) []*option {
	d.prefix = prefix
	endpoints := list(&d.Endpoints, func(s string) (string, error) { return parseEndpoint(s, port) }).orDefault()
	withTLS := need{"an `ssl:` connection", func(*Config) bool { return d.usesTLS() }}
	return []*option{
		opt(prefix+"connection", endpoints, "tcp:127.0.0.1:"+port, "The "+name+" database: `tcp:HOST:PORT`, `ssl:HOST:PORT` or `unix:PATH`, for each member of a cluster."),
		opt(prefix+"private_key", text(&d.PrivateKey), "", "The private key for it.").needing(withTLS),
		opt(prefix+"certificate", text(&d.Certificate), "", "Its certificate.").needing(withTLS),
		opt(prefix+"ca_cert", text(&d.CACert), "", "The authority that signed the servers' certificates. As in OVN, the names in them are not checked.").needing(withTLS),
	}
}

func parseMilliseconds(s string) (time.Duration, error) {
	n, err := parseInt(s, 0, 24*time.Hour.Milliseconds())
	return raise(time.Duration(n)*time.Millisecond, time.Second), err
}

// ovnDatabase checks the options of a database that the program may connect to.
func (k *checker) ovnDatabase(d OVNDatabase) {
	_, err := d.TLS()
	if len(d.Endpoints) == 0 {
		err = errors.New("it names no server; write it like tcp:192.0.2.1:6642")
	}
	if err != nil {
		k.fail("ovn", d.prefix+"connection", "%w", err)
	}
}
