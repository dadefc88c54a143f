// Command manual writes agentctl's manual pages and completion scripts, for packages. It is a program of its
// own to keep the Markdown converter out of agentctl.
//
//	go run ./internal/agentctl/manual DIR
//
// DIR gets man1/agentctl*.1, and completions/ with agentctl.bash, _agentctl (zsh) and agentctl.fish.
// SOURCE_DATE_EPOCH sets the pages' date.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/l2agent/l2agent/internal/agentctl"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: manual DIR")
		os.Exit(2)
	}
	if err := write(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func write(dir string) error {
	pages, scripts := filepath.Join(dir, "man1"), filepath.Join(dir, "completions")
	if err := errors.Join(os.MkdirAll(pages, 0o755), os.MkdirAll(scripts, 0o755)); err != nil {
		return err
	}
	root := agentctl.Command()
	root.InitDefaultVersionFlag()
	asMarkdown(root)
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "l2agent", Manual: "l2agent manual"}, pages),
		root.GenBashCompletionFileV2(filepath.Join(scripts, "agentctl.bash"), true),
		root.GenZshCompletionFile(filepath.Join(scripts, "_agentctl")),
		root.GenFishCompletionFile(filepath.Join(scripts, "agentctl.fish"), true))
}

var indented = regexp.MustCompile(`(?m)(^  .*\n?)+`)

// asMarkdown keeps the indented lists of help texts from being run together.
func asMarkdown(cmd *cobra.Command) {
	cmd.Long = indented.ReplaceAllStringFunc(cmd.Long, func(list string) string {
		return "\n```\n" + strings.TrimSuffix(list, "\n") + "\n```\n"
	})
	for _, child := range cmd.Commands() {
		asMarkdown(child)
	}
}
