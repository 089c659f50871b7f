// Package compat holds data that an earlier release wrote, and the tests that
// every later release opens it, reads it and writes on.
//
// A file in testdata is never written again, and nor is the model of its content.
// If a test here fails, users' data has become unreadable: fix the code. A new
// format version gets a file and a model of its own.
package compat
