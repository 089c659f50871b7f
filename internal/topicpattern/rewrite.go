package topicpattern

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// tokens splits a regular expression into escapes, character classes, braces,
// the openings of groups with flags, and single characters.
func tokens(text string) []string {
	const (
		escape = `\\[pPx]\{[^}]*\}|\\.`
		class  = `\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]`
		braces = `\{[^{}]*\}`
		flags  = `\(\?[^:)>]*[:)>]`
	)
	return regexp.MustCompile(`(?s)`+escape+`|`+class+`|`+braces+`|`+flags+`|.`).FindAllString(text, -1)
}

// mapTokens replaces each token, given the one before it.
func mapTokens(text string, replace func(previous, token string) string) string {
	var out strings.Builder
	var previous string
	for _, token := range tokens(text) {
		out.WriteString(replace(previous, token))
		previous = token
	}
	return out.String()
}

// alternatives splits a regular expression at each | outside parentheses.
func alternatives(text string) []string {
	parts, depth := []string{""}, 0
	for _, token := range tokens(text) {
		switch {
		case token == "|" && depth == 0:
			parts = append(parts, "")
			continue
		case token == ")":
			depth--
		case token[0] == '(' && !strings.HasSuffix(token, ")"):
			depth++
		}
		parts[len(parts)-1] += token
	}
	return parts
}

func mapAlternatives(text string, replace func(string) string) string {
	parts := alternatives(text)
	for i, part := range parts {
		parts[i] = replace(part)
	}
	return strings.Join(parts, "|")
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool  { return '0' <= c && c <= '9' }

// isName reports whether text has only the characters that Kafka allows in a name.
func isName(text string) bool {
	return text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") == ""
}

// isLiteral reports whether a token matches one literal character of a name.
func isLiteral(token string) bool {
	return token != "." && isName(token) || token == `\.` || token == `\-`
}

// asList reads commas, semicolons and white space as |, and drops quotes, slashes
// and a list's brackets and dashes. No topic name contains any of them. It also
// cleans up pasted text: long dashes and invisible characters.
func asList(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r):
			return -1
		case unicode.Is(unicode.Pd, r):
			return '-'
		}
		return r
	}, text)
	text = strings.Join(slices.DeleteFunc(strings.Fields(text), func(word string) bool { return word == "-" }), " ")
	if all := tokens(text); len(all) == 1 && text[0] == '[' && len(text) > 2 {
		if inner := text[1 : len(text)-1]; strings.Contains(inner, ",") {
			text = inner
		}
	}
	var out strings.Builder
	var separated bool
	for _, token := range tokens(text) {
		switch {
		case strings.Contains("\"'`/‘’“”", token):
		case strings.Contains(",;| ", token):
			separated = out.Len() > 0
		case separated:
			out.WriteString("|" + token)
			separated = false
		default:
			out.WriteString(token)
		}
	}
	return out.String()
}

// starAsGlob reads * as "anything" where it would repeat a literal character, or
// nothing at all. The .* of a regular expression stays.
func starAsGlob(text string) string {
	return mapTokens(text, func(previous, token string) string {
		if token == "%" || token == "*" && (isLiteral(previous) || previous == "" || previous == "|") {
			return ".*"
		}
		return token
	})
}

// restAsGlob reads ? and {a,b} after a literal character as a shell does.
func restAsGlob(text string) string {
	return mapTokens(text, func(previous, token string) string {
		switch {
		case token == "?" && (isLiteral(previous) || previous == "?"):
			return "."
		case token[0] == '{' && strings.Contains(token, ",") && (isLiteral(previous) || previous == ""):
			return "(" + asList(strings.Trim(token, "{}")) + ")"
		}
		return token
	})
}

// asUnanchored reads an alternative with only one of ^ and $ as grep does.
func asUnanchored(text string) string {
	return mapAlternatives(text, func(part string) string {
		rest, atStart := strings.CutPrefix(part, "^")
		rest, atEnd := strings.CutSuffix(rest, "$")
		switch {
		case atStart && !atEnd:
			return rest + ".*"
		case atEnd && !atStart:
			return ".*" + rest
		}
		return part
	})
}

func inLowerCase(text string) string {
	return mapTokens(text, func(_, token string) string {
		if isLiteral(token) {
			return strings.ToLower(token)
		}
		return token
	})
}

// inAnyCase leaves character classes alone: in [a-z] the case is deliberate.
func inAnyCase(text string) string {
	return "(?i)" + mapTokens(text, func(_, token string) string {
		if token[0] == '[' && strings.ContainsFunc(token, unicode.IsLetter) {
			return "(?-i:" + token + ")"
		}
		return token
	})
}
