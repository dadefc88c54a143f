package agentctl

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/daemon/version"
)

const (
	bundleFormat = 1
	bundleFolder = "l2agent-bundle/"
)

// manifest lists what a bundle holds.
type manifest struct {
	Format  int       `json:"format"`
	Version string    `json:"agentctl_version"`
	Made    time.Time `json:"made"`
	// Path is set only in what the command prints.
	Path    string        `json:"path,omitempty"`
	Files   []string      `json:"files"`
	Missing []missingFile `json:"missing"`
}

// missingFile is a part that could not be had.
type missingFile struct {
	File   string `json:"file"`
	Reason string `json:"reason"`
}

func (s *session) bundle() *cobra.Command {
	var logs []string
	cmd := &cobra.Command{
		Use: "bundle [FILE]", Short: "Write an archive for a bug report, without secrets", Args: cobra.MaximumNArgs(1),
		Long: "Write a .tar.gz of the daemons' state, settings and logs, and of the switch's ports and flows. What cannot be had is named and left out,\n" +
			"so it also works with the agent or the switch down. FILE must not exist; - is standard output.\n\n" +
			"Passwords, tokens and keys are struck out. Addresses, host names and ids stay.",
		Example: "  agentctl bundle\n  agentctl bundle --config-file /etc/neutron/neutron.conf report.tar.gz\n  ssh node1 agentctl bundle - > node1.tar.gz",
		RunE: s.action(func(ctx context.Context, _ *control.Client, args []string) error {
			path := time.Now().Format("l2agent-bundle-20060102-150405.tar.gz")
			if len(args) == 1 {
				path = args[0]
			}
			return s.writeBundle(context.WithoutCancel(ctx), path, logs)
		}),
	}
	cmd.Flags().StringArrayVar(&logs, "log", nil, "a further log `file` to take the end of; repeatable")
	return cmd
}

func (s *session) writeBundle(ctx context.Context, path string, logs []string) error {
	if path == "-" {
		if width, _ := s.screen(); width > 0 {
			return control.Refusal("an archive would garble the terminal; redirect it, or name a file")
		}
		_, err := s.collect(ctx, logs).write(s.stdout)
		return err
	}
	file, err := createPrivate(path)
	if err != nil {
		return err
	}
	m, err := s.collect(ctx, logs).write(file)
	err = errors.Join(err, file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	m.Path = path
	if s.json {
		return printJSON(s.stdout, m)
	}
	for _, g := range m.Missing {
		s.remark("left out %s: %s", g.File, g.Reason)
	}
	_, err = fmt.Fprintf(s.stdout, "wrote %d files to %s\n", len(m.Files)+1, table.Printable(path))
	return err
}

// write is the one way out for what was collected, and redacts all of it.
func (c *collection) write(w io.Writer) (manifest, error) {
	m := manifest{Format: bundleFormat, Version: version.String(), Made: time.Now(), Files: []string{}, Missing: []missingFile{}}
	zipper := gzip.NewWriter(w)
	archive := tar.NewWriter(zipper)
	put := func(name string, content []byte) error {
		content = c.redact(content)
		if err := archive.WriteHeader(&tar.Header{Name: bundleFolder + name, Mode: 0o600, Size: int64(len(content)), ModTime: m.Made.Truncate(time.Second)}); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	for _, p := range c.parts {
		if p.err != nil {
			m.Missing = append(m.Missing, missingFile{p.name, string(c.redact([]byte(p.err.Error())))})
		}
		if p.err == nil || len(p.content) > 0 {
			m.Files = append(m.Files, p.name)
			if err := put(p.name, p.content); err != nil {
				return m, err
			}
		}
	}
	var list strings.Builder
	return m, errors.Join(printJSON(&list, m), put("manifest.json", []byte(list.String())), archive.Close(), zipper.Close())
}
