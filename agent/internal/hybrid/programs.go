package hybrid

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/l2agent/l2agent/internal/base/capability"
)

// backEnd is the tables that one pair of programs gives access to. It is their common name, such as "ip6tables-nft".
type backEnd string

// families returns the default back end of each IP version.
func families() []backEnd {
	if !exists("/proc/sys/net/ipv6") {
		return []backEnd{"iptables"}
	}
	return []backEnd{"iptables", "ip6tables"}
}

// readFamily returns the rules of each back end that has Neutron's chains, or else those of the default one.
// The kernel applies both nft's rules and the legacy ones, and the Python agent may have had another default.
func readFamily(ctx context.Context, plain backEnd) (map[backEnd]ruleset, error) {
	used := map[backEnd]ruleset{}
	for _, b := range []backEnd{plain + "-nft", plain + "-legacy"} {
		rules, err := b.read(ctx)
		if err != nil && !errors.Is(err, exec.ErrNotFound) {
			return nil, err
		}
		if rules.usedByNeutron() {
			used[b] = rules
		}
	}
	if len(used) > 0 {
		return used, nil
	}
	rules, err := plain.read(ctx)
	return map[backEnd]ruleset{plain: rules}, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// read names no table, as that would make the legacy back end create it.
func (b backEnd) read(ctx context.Context) (ruleset, error) {
	saved, err := run(ctx, "", string(b)+"-save")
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
