package hybrid

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strings"

	"github.com/l2agent/l2agent/internal/base/capability"
)

// backEnd is the tables that one pair of programs gives access to. It is their common name, such as "ip6tables-nft".
type backEnd string

// family is an IP version.
type family struct {
	// plain is its default back end.
	plain backEnd
	// legacyTables is the file in which the kernel names the tables of its legacy one.
	legacyTables string
}

func families() []family {
	all := []family{{"iptables", "/proc/thread-self/net/ip_tables_names"}}
	if exists("/proc/sys/net/ipv6") {
		all = append(all, family{"ip6tables", "/proc/thread-self/net/ip6_tables_names"})
	}
	return all
}

// read returns the rules of each back end that has Neutron's chains, or else those of the default one.
// The kernel applies both nft's rules and the legacy ones, and the Python agent may have had another default.
func (f family) read(ctx context.Context) (map[backEnd]ruleset, error) {
	nft, nftErr := (f.plain + "-nft").read(ctx)
	legacy, legacyErr := (f.plain + "-legacy").read(ctx)
	used := map[backEnd]ruleset{f.plain + "-nft": nft, f.plain + "-legacy": legacy}
	maps.DeleteFunc(used, func(_ backEnd, rules ruleset) bool { return !rules.usedByNeutron() })
	if len(used) > 0 {
		return used, nil
	}
	// Neutron's chains must not be where we cannot look. A host without nft's programs has only the plain ones.
	if legacyErr != nil && !f.hasLegacyRules() {
		legacyErr = nil
	}
	if err := cmp.Or(nftErr, legacyErr); err != nil && !errors.Is(nftErr, exec.ErrNotFound) {
		return nil, err
	}
	rules, err := f.plain.read(ctx)
	return map[backEnd]ruleset{f.plain: rules}, err
}

func (f family) hasLegacyRules() bool {
	names, _ := os.ReadFile(f.legacyTables) // A kernel that has never had any lacks the file.
	return bytes.Contains(names, []byte("filter"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// unreadableTable matches what iptables prints in the place of a table that nft's own tool has written to.
var unreadableTable = regexp.MustCompile("(?m)^# Table `(filter|raw)'.*")

// read names no table, as that would make the legacy back end create it.
func (b backEnd) read(ctx context.Context) (ruleset, error) {
	saved, err := run(ctx, "", string(b)+"-save")
	if complaint := unreadableTable.FindString(saved); complaint != "" {
		return ruleset{}, fmt.Errorf("%s-save: %s", b, complaint)
	}
	return parse(saved), err
}

func (b backEnd) write(ctx context.Context, script string) error {
	if script == "" {
		return nil
	}
	_, err := run(ctx, script, string(b)+"-restore", "--noflush", "--wait", "5")
	return err
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := capability.Command(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.300q (it needs the package iptables, CAP_NET_ADMIN and CAP_NET_RAW)", program, err, strings.TrimSpace(complaint.String()))
	}
	return string(out), nil
}
