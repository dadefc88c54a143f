package operating_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/l2agent/l2agent/internal/daemon/audit"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
)

// agentSections hold only options that concern an L2 agent.
var agentSections = []string{"ovs", "agent", "securitygroup", "oslo_messaging_rabbit", "fdb", "network_log"}

// Each archive has a tool's files in the order of its arguments, and in "attention" a line for each finding.
func TestDeploymentToolsFilesAreAccepted(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"kolla-ansible", "openstack-ansible", "openstack-helm", "juju", "puppet", "devstack"} {
		t.Run(tool, func(t *testing.T) {
			archive, err := txtar.ParseFile(filepath.Join("testdata/deployers", tool+".txtar"))
			testlab.Check(t, err)
			dir := t.TempDir()
			testlab.Check(t, txtar.Write(archive, dir))
			flags := []string{"--check-config", "--config-dir", t.TempDir()}
			for _, file := range archive.Files {
				if file.Name != "attention" && file.Name != "logging.conf" {
					flags = append(flags, "--config-file", file.Name)
				}
			}
			want := slices.Collect(strings.Lines(read(t, dir, "attention")))
			verdict := audit.OK
			if len(want) > 0 {
				verdict = audit.Review
			}
			r := reportOf(t, func(args ...string) *exec.Cmd {
				cmd := exec.Command(agentlab.Self(t, agentlab.AgentName), slices.Concat(flags, args)...)
				cmd.Dir = dir
				return cmd
			}, 0, verdict)
			if !slices.EqualFunc(r.Attention, want, func(f audit.Finding, line string) bool { return f.Kind+" "+f.Option+"\n" == line }) {
				t.Errorf("got %+v, want %q", r.Attention, want)
			}
			for _, o := range r.Options {
				if o.Outcome == audit.Ignored && slices.Contains(agentSections, o.Section) {
					t.Errorf("%s", o)
				}
			}
		})
	}
}
