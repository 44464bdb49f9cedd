"""The `completion` command."""

import click


@click.command(
    epilog='\b\nExamples:\n  eval "$(sealrun completion bash)"   # in ~/.bashrc\n'
    '  eval "$(sealrun completion zsh)"    # in ~/.zshrc, after compinit\n'
    "  sealrun completion fish > ~/.config/fish/completions/sealrun.fish"
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and options in your shell."""
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root().command
    shell_complete(root, {}, "sealrun", "_SEALRUN_COMPLETE", f"{shell}_source")
