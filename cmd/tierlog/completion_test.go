package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
)

// complete asks as the scripts do, while the settings are wrong. It returns the
// words, and what the shell is to do besides.
func complete(t *testing.T, words ...string) ([]string, cobra.ShellCompDirective) {
	t.Helper()
	args := []string{"TIERLOG_WRONG=1", "TIERLOG_CONFIG=missing.yaml", cobra.ShellCompNoDescRequestCmd}
	lines := strings.Fields(tierlog(t, exit.Done, append(args, words...)...).stdout)
	var directive cobra.ShellCompDirective
	_, err := fmt.Sscanf(lines[len(lines)-1], ":%d", &directive)
	must(t, err)
	return lines[:len(lines)-1], directive
}

func TestCompletionOffersWhatFitsThePlace(t *testing.T) {
	const files, dirs, none = cobra.ShellCompDirectiveDefault, cobra.ShellCompDirectiveFilterDirs, cobra.ShellCompDirectiveNoFileComp
	for _, c := range []struct {
		line, words string
		paths       cobra.ShellCompDirective
	}{
		{"off", "offload", none},
		{"restore ", "data groups records topics", none},
		{"completion ", "bash zsh fish", none},
		{"consume --iso", "--isolation", none},
		{"consume -o ", "beginning end", none},
		{"consume --topic ", "", none},
		{"ls ", "", none},
		{"ls --archive ", "", dirs},
		{"offload --log-dir ", "", dirs},
		{"restore data --log-dir ", "", dirs},
		{"offload --broker-config ", "", files},
		{"ls --config ", "", files},
		{"dump ", "", files},
	} {
		words, paths := complete(t, strings.Split(c.line, " ")...)
		if strings.Join(words, " ") != c.words || paths != c.paths {
			t.Errorf("%q gives %q and directive %d, want %q and %d", c.line, words, paths, c.words, c.paths)
		}
	}
}

// An enumerated flag lists its choices when it refuses a value.
func TestCompletionOffersEveryChoiceOfEveryEnumeratedFlag(t *testing.T) {
	checked := 0
	for commands := newRoot(&app{}, nil).Commands(); len(commands) > 0; commands = commands[1:] {
		cmd := commands[0]
		commands = append(commands, cmd.Commands()...)
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			refusal := f.Value.Set("?")
			if f.Value.Type() != "string" || refusal == nil {
				return
			}
			checked++
			want := strings.Split(strings.TrimPrefix(refusal.Error(), "use "), " or ")
			if got, _ := complete(t, append(strings.Fields(cmd.CommandPath())[1:], "--"+f.Name, "")...); !slices.Equal(got, want) {
				t.Errorf("%s --%s completes to %q, want %q: see flagCompletion", cmd.CommandPath(), f.Name, got, want)
			}
		})
	}
	if checked == 0 {
		t.Error("found no enumerated flag")
	}
}

func TestCompletionScriptsPrintWhileASettingIsWrong(t *testing.T) {
	script := func(shell string) result {
		return tierlog(t, exit.Done, "TIERLOG_WRONG=1", "TIERLOG_CONFIG=missing.yaml", "completion", shell)
	}
	script("zsh").prints("#compdef tierlog")
	script("fish").prints("complete -c tierlog")
	bash := script("bash").prints("-F __start_tierlog tierlog")
	for _, args := range []string{"completion", "completion csh", "completion bash zsh"} {
		tierlog(t, exit.Usage, strings.Fields(args)...).says("bash, zsh or fish")
	}
	if testing.Short() {
		return
	}
	load := exec.CommandContext(t.Context(), "bash", "-e")
	load.Stdin = strings.NewReader(bash.stdout + "\ncomplete -p tierlog\n")
	if out, err := load.CombinedOutput(); err != nil {
		t.Errorf("bash does not load the script: %v\n%s", err, out)
	}
}
