package ovn

import (
	"os"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/internal/ovnmgr"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

func TestTheSampleConfigurationLoads(t *testing.T) {
	cfg, err := config.OVNAgent.Load([]string{"--config-file", "../../etc/ovnagent.conf"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if members, err := ovnmgr.Load(cfg, []ovn.Definition{metadata.New}); err != nil || len(members) != 1 || len(cfg.Warnings) > 0 {
		t.Errorf("%d extension(s), error %v, warnings %q", len(members), err, cfg.Warnings)
	}
}

func TestTheManualsExampleIsTheCompiledOne(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	_, example, _ := strings.Cut(read("example_test.go"), ")\n\n")
	if !strings.Contains(read("../../docs/extending/ovn.md"), strings.Replace(example, "func Example()", "func main()", 1)) {
		t.Error("docs/extending/ovn.md differs from example_test.go")
	}
}
