package agentctl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/agentctl/graph"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/flowdump"
	"github.com/l2agent/l2agent/internal/ovs/unixctl"
	"github.com/l2agent/l2agent/internal/ovs/vswitch"
)

const (
	maxLogBytes = 4 << 20
	// partTimeout bounds each part, as a bundle is most needed when something hangs.
	partTimeout = 10 * time.Second
)

// collection is the parts of a bundle, with their secrets still in them.
type collection struct {
	redactor
	*session
	parts []part
}

type part struct {
	name    string
	content []byte
	err     error
}

// add keeps what get has written, even if it fails.
func (c *collection) add(ctx context.Context, name string, get func(context.Context, io.Writer) error) error {
	ctx, cancel := context.WithTimeout(ctx, min(c.timeout, partTimeout))
	defer cancel()
	var content bytes.Buffer
	err := get(ctx, &content)
	c.parts = append(c.parts, part{name, content.Bytes(), err})
	return err
}

func (s *session) collect(ctx context.Context, logs []string) *collection {
	c := &collection{session: s}
	agent := control.NewClient(s.socket)
	answers := c.addDaemon(ctx, l2agent, agent, "ports", "extensions", "diff", "doctor")
	for _, name := range daemons[1:] {
		socket := filepath.Join(filepath.Dir(s.socket), name+socketSuffix)
		if _, err := os.Stat(socket); err == nil {
			c.addDaemon(ctx, name, control.NewClient(socket))
		}
	}
	c.addEvents(ctx, agent)
	c.addHost(ctx)
	if !answers {
		agent = nil
	}
	settings := c.addSettings(ctx, agent)
	c.addSwitch(ctx, agent)
	if settings.LogFile != "" {
		logs = append([]string{settings.LogFile}, logs...)
	} else {
		_ = c.add(ctx, "logs/journal.log", readJournal)
	}
	for _, name := range []string{"ovs-vswitchd.log", "ovsdb-server.log"} {
		logs = append(logs, filepath.Join(cmp.Or(os.Getenv("OVS_LOGDIR"), "/var/log/openvswitch"), name))
	}
	for i, path := range logs {
		_ = c.add(ctx, fmt.Sprintf("logs/%d-%s", i+1, filepath.Base(path)), func(_ context.Context, w io.Writer) error { return tail(w, path) })
	}
	return c
}

// addDaemon reports whether the daemon's own routes answer.
func (c *collection) addDaemon(ctx context.Context, name string, client *control.Client, lists ...string) bool {
	fetch := func(file, route string) error {
		return c.add(ctx, name+"/"+file, func(ctx context.Context, w io.Writer) error {
			content, err := client.Text(ctx, route)
			_, _ = w.Write(content)
			return err
		})
	}
	// This takes none of the daemon's locks: if it fails, so would the rest.
	if fetch("goroutines.txt", "/debug/pprof/goroutine?debug=1") != nil || fetch("status.json", "/v1/status") != nil {
		return false
	}
	_ = fetch("metrics.txt", "/metrics")
	for _, list := range lists {
		_ = fetch(list+".json", "/v1/"+list)
	}
	return true
}

// addSettings takes the report of --check-config and never the files, from which it learns the secrets.
func (c *collection) addSettings(ctx context.Context, agent *control.Client) (settings control.Settings) {
	_ = c.add(ctx, "settings.txt", func(ctx context.Context, w io.Writer) (err error) {
		if agent != nil {
			settings, err = agent.Settings(ctx)
			c.db.RunDir = cmp.Or(settings.RunDir, c.db.RunDir)
		}
		var args []string
		for _, file := range slices.Concat(settings.Files, c.configFiles) {
			args = append(args, "--config-file", file)
		}
		cfg, _ := config.Load(args, os.Environ()) // The report names the faults.
		if cfg == nil {
			return errors.New("the configuration cannot be read")
		}
		c.learn(cfg.Secrets()...)
		if settings.Report == "" && len(cfg.Files) == 0 {
			return cmp.Or(err, errors.New("no configuration was found; give the agent's --config-file"))
		}
		if settings.Report == "" {
			cfg.Log.Program = l2agent
			settings.LogFile = cfg.Log.Path()
			cfg.Report(w)
		} else if !c.dbGiven {
			c.db.Endpoint = "unix:" + filepath.Join(c.db.RunDir, "db.sock")
		}
		_, _ = io.WriteString(w, settings.Report)
		return err
	})
	return settings
}

// switchRows is what the agent reads of the switch's database.
type switchRows struct {
	System  vswitch.System
	Bridges []vswitch.Bridge
	Ports   []vswitch.Port
}

func (c *collection) addSwitch(ctx context.Context, agent *control.Client) {
	var db *vswitch.Switch
	dbErr := c.add(ctx, "switch/ovsdb.json", func(ctx context.Context, w io.Writer) (err error) {
		db, err = vswitch.Snapshot(ctx, c.db)
		if err != nil {
			return err
		}
		rows := switchRows{db.System(), db.Bridges(), flowdump.Switch{DB: db}.Ports()}
		for _, br := range rows.Bridges {
			c.redactValues(br.ExternalIDs, br.OtherConfig)
		}
		for _, p := range rows.Ports {
			c.redactValues(p.ExternalIDs, p.OtherConfig, p.Options)
		}
		return printJSON(w, rows)
	})
	var flows []control.Flow
	var tables graph.Builder
	each := func(f control.Flow) {
		flows = append(flows, f)
		tables.Add(f)
	}
	dumpDirectly := func(ctx context.Context) error {
		if dbErr != nil {
			return dbErr
		}
		sw, err := flowdump.Direct(db, c.db.RunDir, true)
		if err != nil {
			return err
		}
		return sw.Dump(ctx, control.FlowQuery{}, each)
	}
	_ = c.add(ctx, "switch/flows.txt", func(ctx context.Context, w io.Writer) (err error) {
		if agent != nil {
			err = agent.DumpFlows(ctx, control.FlowQuery{}, each)
		} else {
			err = dumpDirectly(ctx)
		}
		return errors.Join(err, printer{}.printFlows(w, flows))
	})
	if len(flows) > 0 {
		_ = c.add(ctx, "switch/pipeline.svg", func(_ context.Context, w io.Writer) error { return graph.WriteSVG(w, tables.Bridges()) })
	}
	_ = c.add(ctx, "switch/appctl.txt", func(ctx context.Context, w io.Writer) error {
		for _, command := range []string{"version", "dpif/show", "upcall/show", "memory/show", "coverage/show"} {
			out, err := unixctl.Vswitchd(ctx, c.db.RunDir, command)
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(w, "$ ovs-appctl %s\n%s\n\n", command, out)
		}
		return nil
	})
}

// redactValues redacts such values as an IPsec tunnel's psk. A tunnel's key is its id.
func (c *collection) redactValues(columns ...map[string]string) {
	for _, column := range columns {
		for key, value := range column {
			if config.IsSecretName(key) && !slices.Contains([]string{"key", "in_key", "out_key"}, key) {
				c.learn(value)
				column[key] = redacted
			}
		}
	}
}

// tail starts at a line's start, as half of a secret would not be recognised.
func tail(w io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	start := max(info.Size()-maxLogBytes, 0)
	content, err := io.ReadAll(io.NewSectionReader(file, start, maxLogBytes))
	if start > 0 {
		_, content, _ = bytes.Cut(content, []byte("\n"))
	}
	_, _ = w.Write(content)
	return err
}

func readJournal(ctx context.Context, w io.Writer) error {
	args := []string{"--no-pager", "--quiet", "--lines=20000", "--output=short-iso-precise"}
	for _, name := range daemons {
		args = append(args, "--unit="+name)
	}
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	cmd.Stdout = w
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the agent has no log_file, and journalctl %s failed; name its log with --log: %w", strings.Join(args[4:], " "), err)
	}
	return nil
}
