package config

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestSecretsAreGivenAsTheyAreUsed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "neutron.conf")
	text := "[DEFAULT]\ntransport_url = rabbit://neutron:bus$$word@192.0.2.1/\n[nova]\npassword = nova\\$word\n[placement]\npassword = \"two words\"\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := Load([]string{"--config-file", path}, nil)
	if cfg == nil {
		t.Fatal(err)
	}
	for _, want := range []string{"bus$word", "bus$$word", "nova$word", "two words"} {
		if got := cfg.Secrets(); !slices.Contains(got, want) {
			t.Errorf("%q is not among %q", want, got)
		}
	}
}
